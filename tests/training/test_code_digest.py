import runpy

import pytest

from subpool_dgl.training.code_digest import compute_code_digest

SOURCE = """
SCALE = 2

class Backbone:
    def forward(self, x):
        return SCALE * x + 1
"""


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("x + 1", "x+1  # a comment", True),
        ("class", "\n\nclass", True),
        ("x + 1", "x + 2", False),
        ("SCALE = 2", "SCALE = 3", False),
        # Constant folding gives these the same bytecode.
        ("x + 1", "x + (3 - 2) * 1", False),
    ],
)
def test_digest_follows_source_but_not_its_formatting(old, new, is_equal, tmp_path):
    digests = []
    for index, source in enumerate((SOURCE, SOURCE.replace(old, new))):
        (path := tmp_path / f"version_{index}.py").write_text(source)
        digests.append(compute_code_digest(runpy.run_path(str(path))["Backbone"]))
    assert (digests[0] == digests[1]) == is_equal


def test_running_code_does_not_take_digest_of_later_edit(tmp_path):
    (path := tmp_path / "backbone.py").write_text(SOURCE)
    running = runpy.run_path(str(path))["Backbone"]
    path.write_text(SOURCE.replace("x + 1", "x - 100"))
    assert compute_code_digest(running) != compute_code_digest(
        runpy.run_path(str(path))["Backbone"]
    )
