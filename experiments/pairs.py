"""Real pairs of tables, from `pairs/NAME/source` and `pairs/NAME/target` under SUBPOOL_DATA."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import subpool_dgl as sp

TABLES = ("tolokers", "credit", "amlsim", "election")


def get_directory(pair: str, role: str) -> Path:
    return Path(os.environ.get("SUBPOOL_DATA", ""), "pairs", pair, role)


def load_table(pair: str, role: str) -> sp.GraphData:
    return sp.load(get_directory(pair, role))


def load_structure(pair: str, role: str) -> sp.GraphData:
    return replace(load_table(pair, role), columns=None)


tolokers_source, credit_source, amlsim_source, election_source, cora_source = (
    partial(load_table, pair, "source") for pair in (*TABLES, "cora_text")
)
tolokers_target, credit_target, amlsim_target, election_target, cora_target = (
    partial(load_table, pair, "target") for pair in (*TABLES, "cora_text")
)
bare_cora_source = partial(load_structure, "cora_text", "source")
bare_cora_target = partial(load_structure, "cora_text", "target")
