import copy
import json
from dataclasses import fields

import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.ensemble.members.registry import MEMBER_TYPES
from subpool_dgl.features.projection import FeatureProjector
from subpool_dgl.serialization.members import ARCHITECTURE_KEYS, PROJECTOR_FIELDS
from subpool_dgl.serialization.migrations import migrate_description
from subpool_dgl.serialization.settings import SAMPLERS
from subpool_dgl.tensor_files import read_tensor_file
from subpool_dgl.training.network import Architecture
from tests.fixtures import scenarios


@pytest.mark.parametrize("member_class", MEMBER_TYPES, ids=lambda cls: cls.kind)
def test_every_member_field_has_stored_key(member_class):
    handled_by_codec = {"design", "ordinal", "origin", "projector", "network", "booster"}
    names = {field.name for field in fields(member_class)}
    assert names - handled_by_codec == set(member_class.stored_fields.values())


def test_every_component_field_has_stored_key():
    assert {f.name for f in fields(FeatureProjector)} == {
        "space",
        "walks",
        *PROJECTOR_FIELDS.values(),
    }
    assert {f.name for f in fields(Architecture)} == {"own_features", *ARCHITECTURE_KEYS}
    for sampler_class, keys in SAMPLERS.values():
        assert {f.name for f in fields(sampler_class)} == set(keys)


@pytest.mark.parametrize("name", scenarios.MODEL_GRAPHS)
def test_resaved_file_has_released_keys_and_tensors(name, tmp_path):
    path = scenarios.extract_model_file(name, tmp_path)
    sp.load_model(path, **scenarios.MODEL_LOAD_OPTIONS.get(name, {})).save(tmp_path / "resaved")
    descriptions, tensors = [], []
    for metadata, stored in map(read_tensor_file, (path, tmp_path / "resaved")):
        description = migrate_description(json.loads(metadata["subpool_dgl"]))
        # Loading separates equal feature spaces, which were one object when they were first saved.
        tensors.append(stored | {k: stored[v] for k, v in description.pop("repeats").items()})
        descriptions.append(description | {"written_by": None})
    assert descriptions[1] == descriptions[0]
    torch.testing.assert_close(tensors[1], tensors[0], rtol=0, atol=0)


def test_format_2_migrates_on_plain_dicts_without_modifying_them():
    names = ["no graph, strong penalty (2), fine-tuned", "model"]
    stored = {
        "format": 2,
        "settings": {"epochs": 500},
        "schema": {},
        "members": [{"name": n} for n in names],
    }
    original = copy.deepcopy(stored)
    migrated = migrate_description(stored)
    assert stored == original and migrate_description(migrated) == migrated
    assert migrated["settings"]["epochs"] == {"kind": "steps", "count": 500}
    assert (migrated["format"], migrated["is_mixture"], migrated["seen"]["is_known"]) == (
        3,
        True,
        False,
    )
    assert [(m["kind"], m["design"], m["ordinal"], m["origin"]) for m in migrated["members"]] == [
        ("network", "no graph, strong penalty", 2, "fine-tuned"),
        ("network", "model", 1, ""),
    ]
