"""The model file: safetensors, with a JSON description in its metadata. See docs/model-files.md."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import safetensors

from .. import __version__
from ..ensemble.ensemble import Ensemble
from ..errors import InputError
from ..files import PathLike
from ..tensor_files import CHECKSUM_KEY, compute_checksum, read_tensor_file, write_tensor_file
from .ensemble import Description, Tensors, serialize_ensemble
from .migrations import FORMAT, migrate_description

METADATA_KEY = "subpool_dgl"


def write_model(path: PathLike, kind: str, settings: Description, ensemble: Ensemble) -> None:
    """Write an estimator of `kind` with serialized `settings`. Shared tensors are stored once."""
    description, tensors = serialize_ensemble(ensemble)
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    aliases = {k: first_names[id(t)] for k, t in tensors.items() if first_names[id(t)] != k}
    header = {"format": FORMAT, "written_by": __version__, "kind": kind, "settings": settings}
    text = json.dumps(header | description | {"repeats": aliases}, default=lambda x: x.tolist())
    write_tensor_file(path, METADATA_KEY, text, {k: tensors[k] for k in first_names.values()})


@contextmanager
def read_model(path: PathLike) -> Iterator[tuple[Description, Tensors]]:
    """Yield the migrated description and the tensors. Errors in the block name the file."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file")
    try:
        metadata, tensors = read_tensor_file(path)
        if METADATA_KEY not in metadata:
            raise InputError("it is a safetensors file, but not a model of subpool_dgl")
        description = json.loads(text := metadata[METADATA_KEY])
        if description["format"] > FORMAT:
            raise InputError(
                f"it has format {description['format']}, which is newer than this version reads "
                f"({FORMAT}): upgrade subpool_dgl"
            )
        if metadata[CHECKSUM_KEY] != compute_checksum(text, tensors, description["format"] >= 3):
            raise InputError("the file is damaged: its checksum does not match")
        description = migrate_description(description)
        yield description, tensors | {k: tensors[v] for k, v in description["repeats"].items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError) as error:
        raise InputError(
            f"{path}: not a model file, or a truncated or damaged one ({error})"
        ) from error
