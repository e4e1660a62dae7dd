"""Fourteen schools of Facebook100 (Traud, Mucha and Porter, 2011)."""

from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy import scipy.sparse

from ..io.readers import check_range, read_matlab, translate_errors
from ..types import Arrays
from .building import build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

URL = (
    "https://github.com/sisaman/pyg-datasets/raw/"
    "9a92bf1e84f73b7b24dd745eb14f13e4d1979769/datasets/facebook100"
)
CHECKSUMS = {
    "Amherst41": "3108e4b2edb01be05c5a61147583a40e61012820fff7eebe621dd26018caaf00",
    "Bingham82": "bd17acce235256f61f6e556068e376f35d29df0c1c7a08d1055d0f23901f7c89",
    "Brandeis99": "428b04687900c5c3501126f8c193905662738fce0e48ca8925dd9703009d668c",
    "Brown11": "a293f06404e0f36a920d7174c557903cb853a8197bfc392408cc11a3a6f46272",
    "Caltech36": "597d8307f9aaaaf50343e12a22893c203c52b92e1dd5b3fb35e13f19871d6ffa",
    "Carnegie49": "960b8875dc2f19aafe1e435b3c10d5e7004608e7e82f445aa0358befb97c5e50",
    "Cornell5": "d9ff76ae34e855cb77b0779a3a320f7f73f848901cb13352e2734c17804c4aec",
    "Duke14": "5a99cb4141b2fbf9af2724b1cbe76151c7dcb36b7a595d91f2389a35d2c41100",
    "JohnsHopkins55": "fc7243bf257155df03afbc397ab34b5f8eb8e75f40cd1603398e207a033ef50f",
    "Penn94": None,
    "Princeton12": "eafe1421449ed10999726d4b5c8f84ff88946dc7fe564974848547076519b56e",
    "Texas80": None,
    "WashU32": "dbf280f94ee424657522dd5bfd02d37d74ea7ec2b370723c4a2787b04b50d9ef",
    "Yale4": "b26052f24d85446be1ced46b9c92515b359226ca470319983ab562266ed5c7f3",
}
NAMES = {f"facebook-{school.lower()}": school for school in CHECKSUMS}
COLUMNS = ("status", "major", "minor", "dorm", "year", "high_school")
GENDER_COLUMN = 1


def get_raw_files(name: str) -> RawFiles:
    school = NAMES[name]
    return RawFiles(name, "facebook100", {f"{school}.mat": CHECKSUMS[school]}, (URL,))


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), _parse_files)
    columns = {
        column: pd.Categorical(pd.Series(codes.astype(str)).mask(codes == 0))
        for column, codes in zip(COLUMNS, arrays["codes"].T, strict=True)
    }
    return build_graph(arrays, columns=pd.DataFrame(columns), name=name)


def _parse_files(path: Path) -> Arrays:
    contents = read_matlab(path)
    with translate_errors(path):
        adjacency = scipy.sparse.coo_array(contents["A"])
        info = contents["local_info"].astype(np.int64)
        if info.shape != (adjacency.shape[0], len(COLUMNS) + 1):
            raise ValueError(f"local_info has shape {info.shape}, and A {adjacency.shape}")
        check_range("the gender codes", info[:, GENDER_COLUMN], 3)
    return {
        "edges": np.stack([adjacency.row, adjacency.col]),
        # The files encode a missing gender as 0, which becomes the label -1.
        "label": info[:, GENDER_COLUMN] - 1,
        "codes": np.delete(info, GENDER_COLUMN, axis=1),
    }
