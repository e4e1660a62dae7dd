"""Seeded training must give the predictions of release 0.3.0, up to rounding.

Unlike stored models, new fits may change on purpose. Remove the affected scenario then, or give it
a new expected value, and list the change in the changelog.

SUBPOOL_STRICT_SNAPSHOTS=1 applies the default tolerance to every scenario. That passes only with
the rounding that wrote the snapshots: AVX2 in the kernels and in torch 2.16.
"""

import os

import pytest

from tests.fixtures import scenarios
from tests.fixtures.expected import assert_outputs_match, load_expected_outputs

pytestmark = pytest.mark.filterwarnings("ignore::subpool_dgl.Note")

SNAPSHOT_PATH = scenarios.FIXTURE_DIRECTORY / "format_3" / "snapshots.safetensors"
IS_STRICT = os.environ.get("SUBPOOL_STRICT_SNAPSHOTS") == "1"

DEFAULT_TOLERANCE = 1e-4
# These differ by up to 4e-4 between instruction sets, and the others by up to 2e-5.
TOLERANCES = {"pooling_attn": 2e-3, "auto_disjoint_text": 2e-3}
# Rounding breaks ties between tree splits, which moves a probability by up to 0.02, and their mean
# absolute error to 0.002.
TREE_SCENARIOS = {"auto_trees", "auto_trees_tensor", "cli_auto", "cli_xgbgraph"}
MAX_TREE_MEAN_ERROR = 0.01


def assert_snapshot_matches(name, outputs):
    if IS_STRICT:
        assert_outputs_match(outputs, SNAPSHOT_PATH, name, DEFAULT_TOLERANCE)
    elif name in TREE_SCENARIOS:
        for key, expected in load_expected_outputs(SNAPSHOT_PATH, name).items():
            assert outputs[key].shape == expected.shape
            assert (outputs[key] - expected).abs().mean() < MAX_TREE_MEAN_ERROR, key
    else:
        assert_outputs_match(outputs, SNAPSHOT_PATH, name, TOLERANCES.get(name, DEFAULT_TOLERANCE))


@pytest.mark.parametrize("name", scenarios.SNAPSHOTS)
def test_seeded_fit_matches_snapshot(name):
    assert_snapshot_matches(name, scenarios.SNAPSHOTS[name]())


@pytest.mark.parametrize("method", scenarios.CLI_METHODS)
def test_transfer_command_matches_snapshot(method, subpool, tmp_path):
    outputs = scenarios.snapshot_cli_method(method, lambda argv: subpool(*argv), tmp_path)
    assert_snapshot_matches(f"cli_{method}", outputs)
