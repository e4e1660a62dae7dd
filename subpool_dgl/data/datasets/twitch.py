"""Twitch friendships in six languages (Rozemberczki, Allen and Sarkar: MUSAE, 2019)."""

import csv
import json
from pathlib import Path

import numpy as np

from ..io.readers import check_range, read_integers, to_text, translate_errors
from ..types import Arrays
from .building import build_binary_features, build_graph, load_arrays
from .raw_files import RawFiles
lazy from ..container import GraphData

URL = (
    "https://github.com/CUAI/Non-Homophily-Large-Scale/raw/"
    "82f8f05c5c3ec16bd5b505cc7ad62ab5e09051e6/data/twitch"
)
# The SHA-256 of the edges, features and target files.
CHECKSUMS = {
    "DE": (
        "54feaf3e3e70a485fe07f8611e4d2677841b97f77b8358204bcf4a48cc884d86",
        "7b39c42570f05cd46017c765df8d8a1bc03f19787c3eb0f9684f50a52476ae3a",
        "2188f58a093bb9db363d3eaf7c3a52c2adc8ff6b23cbcb4f53875f87061c0321",
    ),
    "ENGB": (
        "5ea4d7f7267454e9523577eb2a9b4dcb7a22dd660a548240f01b815d08e0e3cc",
        "efcd846f7b687d299c9c674f3cda43cd70de8307d2558895bddd3645eb38d500",
        "e9d51399878216d2dd662b0a152b602cccde7b5cbb8452cb91d9379f64114443",
    ),
    "ES": (
        "17801d2cc45fc4909a431ce7a190c0565d4af87b0548ca7705cf2bef7da4c884",
        "598a610ef7e0469c5ad800c11f7ad89797e6a27d7d66b670782a5516cc344725",
        "f843427bae58289100e78c6c211fa4a1ae0d5fbf2c665841df9e390b00dcffb5",
    ),
    "FR": (
        "9924263f7e8edaa7278dcbc37bd90c8712cb0ea1726d85e054a5588b7959f887",
        "b6ecbefd5606f46d30a9b4be7b574e5427d9e0314f1bd6a1861942ae718d3573",
        "dd0a9e7ba565cbb95ae66003892709742bd08c26387656e3e235fc25205663b4",
    ),
    "PTBR": (
        "b72d93a3c8a82883771a2f3822fce229885fa0d40367fb105c0535fb36c773b9",
        "12ba6c60ce009b1bec8fd5ad110539775d14a2b96011df19ba9f72ad1393a406",
        "ecba7d1287e72ae7c3f42c922be475283288c0c67346245c72109690460444bd",
    ),
    "RU": (
        "fd307587a550289f746056ea12a7336171ab2053c9e08c42dba77499126ca5b2",
        "c5357468471545a6169de463ef706f321446dc667d9d62d49e68c0b3feef9675",
        "db7617528355be994352e491e7b25d060fed466d0d81c09cadd90fa10f15c071",
    ),
}
NAMES = {f"twitch-{language[:2].lower()}": language for language in CHECKSUMS}
FEATURE_COUNT = 3170
LABELS = {"False": 0, "True": 1}


def get_raw_files(name: str) -> RawFiles:
    language = NAMES[name]
    names = (f"musae_{language}_{part}" for part in ("edges.csv", "features.json", "target.csv"))
    checksums = dict(zip(names, CHECKSUMS[language], strict=True))
    return RawFiles(name, f"twitch/{language}", checksums, (f"{URL}/{language}",))


def load(name: str) -> GraphData:
    arrays = load_arrays(get_raw_files(name), _parse_files)
    feat = build_binary_features(arrays["ones"], len(arrays["label"]), FEATURE_COUNT)
    ids = to_text(arrays["ids"])
    return build_graph(arrays, feat, node_ids=ids, class_names=tuple(LABELS), name=name)


def _parse_files(edges: Path, features: Path, target: Path) -> Arrays:
    with translate_errors(target), target.open(newline="", encoding="utf-8") as file:
        users: dict[int, tuple[int, int]] = {}
        for row in csv.DictReader(file):
            if row["mature"] not in LABELS:
                raise ValueError(f"mature is {row['mature']!r}, not True or False")
            # FR lists two of its users twice.
            users.setdefault(int(row["new_id"]), (int(row["id"]), LABELS[row["mature"]]))
        check_range("the values of new_id", np.array(list(users)), len(users))
        ids, label = np.array([users[node] for node in range(len(users))]).T
    with translate_errors(features):
        lists = json.loads(features.read_bytes())
        pairs = [(node, item) for node in range(len(users)) for item in lists[str(node)]]
        ones = np.array(pairs, np.int32).T
        check_range("the feature ids", ones[1], FEATURE_COUNT)
    return {
        "edges": read_integers(edges, 2, delimiter=",", skiprows=1),
        "label": label,
        "ids": ids,
        "ones": ones,
    }
