"""Files that released versions wrote must load and give the outputs that they gave then.

tests/fixtures/generate.py wrote them. These tests use only the documented API.
"""

import json
import pickle
import shutil

import pandas as pd
import pytest
import safetensors
import torch

import subpool_dgl as sp
from tests.fixtures import scenarios
from tests.fixtures.expected import assert_outputs_match
from tests.fixtures.scenarios import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::subpool_dgl.Note")

FORMAT_3 = FIXTURE_DIRECTORY / "format_3"


def read_description(name, temporary_directory):
    with safetensors.safe_open(
        scenarios.extract_model_file(name, temporary_directory), "pt"
    ) as file:
        return json.loads(file.metadata()["subpool_dgl"])


def load_pickle(format_number, name):
    """Return the object, and the path of its expected outputs."""
    directory = FIXTURE_DIRECTORY / f"format_{format_number}" / "pickles"
    value = pickle.loads((directory / f"{name}.pickle").read_bytes())
    return value, directory / "expected.safetensors"


def load_module(name):
    return torch.load(FORMAT_3 / "modules" / f"{name}.pt", weights_only=False)


def read_records(directory):
    return {path.name: json.loads(path.read_bytes()) for path in directory.glob("runs/*.json")}


@pytest.mark.parametrize(
    ("name", "member_kind"),
    [
        ("network", "network"),
        ("linear_and_trees", "linear"),
        ("linear_and_trees", "trees"),
        ("known_labels", "known labels"),
        ("adapted_words", "adapted words"),
        ("words", "words"),
        ("xgboost", "xgboost"),
    ],
)
def test_model_file_contains_member_kind(name, member_kind, tmp_path):
    description = read_description(name, tmp_path)
    assert (description["format"], description["written_by"]) == (3, "0.3.0")
    # A member with a negligible weight could break without changing the predictions.
    members = description["members"]
    assert sum(member["weight"] for member in members if member["kind"] == member_kind) > 0.05


def test_fallback_file_contains_fallback_model(tmp_path):
    description = read_description("fallback", tmp_path)
    assert [column["name"] for column in description["giveaways"]] == ["status"]
    assert description["spare"]["members"]


def test_node_types_file_contains_node_types_and_edge_weights(tmp_path):
    description = read_description("node_types_and_edge_weights", tmp_path)
    assert description["settings"]["edge_weight"] == "amount"
    assert description["schema"]["kinds"] == ["user"]
    assert "merchant.risk" in json.dumps(description["schema"]["features"])


@pytest.mark.parametrize("name", scenarios.MODEL_LOAD_OPTIONS)
def test_custom_file_names_custom_components(name, tmp_path):
    settings = read_description(name, tmp_path)["settings"]
    custom = {key for key, value in settings.items() if isinstance(value, dict) and "own" in value}
    assert custom == scenarios.MODEL_LOAD_OPTIONS[name].keys()


@pytest.mark.parametrize("name", scenarios.MODEL_GRAPHS)
def test_model_predicts_as_released_before_and_after_saving(name, tmp_path):
    options = scenarios.MODEL_LOAD_OPTIONS.get(name, {})
    model = sp.load_model(scenarios.extract_model_file(name, tmp_path), **options)
    outputs = scenarios.compute_model_outputs(name, model)
    assert_outputs_match(outputs, FORMAT_3 / "models" / "expected.safetensors", name, 1e-4)

    model.save(tmp_path / "resaved.safetensors")
    resaved = sp.load_model(tmp_path / "resaved.safetensors", **options)
    torch.testing.assert_close(scenarios.compute_model_outputs(name, resaved), outputs)


@pytest.mark.parametrize("format_number", [2, 3])
@pytest.mark.parametrize("name", ["matrix_whole", "matrix_rows", "matrix_sampled"])
def test_pickled_matrix_pools_as_released(format_number, name):
    matrix, expected_path = load_pickle(format_number, name)
    assert isinstance(matrix, sp.PoolingMatrix)
    assert_outputs_match(scenarios.compute_matrix_outputs(matrix), expected_path, name, 1e-5)


@pytest.mark.parametrize(
    ("format_number", "name", "expected_sampler"),
    [
        (2, "khop", sp.KHop(2, "out", max_neighbors=3, seed=5)),
        (3, "khop", sp.KHop(2, "out", max_neighbors=3, seed=5)),
        (2, "random_walk", sp.RandomWalk(2, 3, "in", symmetric=False, seed=5)),
        (3, "random_walk", sp.RandomWalk(2, 3, "in", symmetric=False, seed=5)),
        (3, "weighted_random_walk", sp.RandomWalk(2, 3, seed=5, weight="amount")),
    ],
)
def test_pickled_sampler_samples_as_released(format_number, name, expected_sampler):
    sampler, expected_path = load_pickle(format_number, name)
    assert sampler == expected_sampler
    assert_outputs_match(scenarios.compute_sampler_outputs(sampler), expected_path, name, 0)


@pytest.mark.parametrize("name", ["pool_attn", "pool_mean", "accelerated", *scenarios.BACKBONES])
def test_saved_module_gives_released_outputs_and_gradients(name):
    outputs = scenarios.compute_module_outputs(name, load_module(name))
    assert_outputs_match(outputs, FORMAT_3 / "modules" / "expected.safetensors", name, 1e-4)


def test_saved_accelerated_module_stays_accelerated():
    module = load_module("accelerated")
    scenarios.compute_module_outputs("accelerated", module)
    assert sp.nn.left_to_dgl(module) == {}


@pytest.mark.parametrize("format_number", [2, 3])
def test_grid_keeps_released_records_and_reproduces_scores(format_number, subpool, tmp_path):
    directory = FIXTURE_DIRECTORY / f"format_{format_number}" / "grid"
    output_directory, released = tmp_path / "results", read_records(directory)
    shutil.copytree(directory / "runs", output_directory / "runs")
    subpool("grid", FIXTURE_DIRECTORY / "grid.toml", "--output", output_directory)

    records = read_records(output_directory)
    assert len(released) == 2 and {name: records[name] for name in released} == released
    # A record's key covers the version: the same version resumes, and any other runs again.
    (version,) = {record["versions"]["subpool_dgl"] for record in released.values()}
    assert len(records) == (2 if version == sp.__version__ else 4)
    expected = pd.read_csv(directory / "expected.csv")
    actual = pd.read_csv(output_directory / "grid.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
