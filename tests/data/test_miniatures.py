"""The synthetic miniatures cover every named dataset."""

from subpool_dgl.data.datasets import NAMES, get_family, is_dataset, is_present, load_dataset
from tests.miniatures import write_miniatures


def test_every_name_loads_offline_with_enough_labels(root):
    assert not any(map(is_present, NAMES))
    write_miniatures(root)
    for name in NAMES:
        assert is_present(name)
        data = load_dataset(name)
        label = data.graph.ndata["label"]
        counts = label[label >= 0].bincount()
        assert (data.name, data.graph.num_edges() > 0, len(counts) > 1) == (name, True, True)
        assert counts.min() >= (5 if get_family(name) == "elliptic" else 20), name


def test_additional_datasets_have_no_family():
    for name in ("acmv9", "DBLPv7", "citationv1", "tolokers-source", "tolokers-target"):
        assert is_dataset(name) and get_family(name) is None
