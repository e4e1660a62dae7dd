import dgl
import numpy as np
import torch

import subpool_dgl as sp
from subpool_dgl.ensemble.label_record import HashSet, TrainingLabelRecord
from subpool_dgl.features.splits import Split


def make_split(seed, prefix="a", node_count=600):
    graph = dgl.graph(([], []), num_nodes=node_count)
    graph.ndata["label"] = torch.randint(
        3, (node_count,), generator=torch.Generator().manual_seed(seed)
    )
    ids = np.array([f"{prefix}{index}" for index in range(node_count)], object)
    return Split.from_fractions(sp.GraphData(graph, ids), 0.6, 0.2, seed=0, round_down=False)


def test_record_holds_exactly_the_non_test_labels():
    split = make_split(0)
    record = TrainingLabelRecord().add_splits([split])
    assert record.mask_recorded(split.data, split.non_test_labels).all()
    assert record.mask_held_out(split.data, split.test).all()
    assert torch.equal(record.find_recorded_ids(split), split.non_test_labels.ids)


def test_other_ids_and_reused_ids_with_unrelated_labels_are_not_recorded():
    record = TrainingLabelRecord().add_splits([make_split(0)])
    for other in (make_split(0, prefix="b"), make_split(1)):
        assert not record.mask_recorded(other.data, other.non_test_labels).any()


def test_incomplete_record_claims_nothing_as_held_out():
    split = make_split(0)
    assert not TrainingLabelRecord(is_complete=False).mask_held_out(split.data, split.test).any()


def test_bloom_filter_has_no_false_negatives_and_fixed_size():
    members, others = np.random.default_rng(0).integers(2**64, size=(2, 5000), dtype=np.uint64)
    bits = HashSet.from_hashes(members).to_bits(16)
    loaded = HashSet.from_bits(bits)
    assert loaded.mask_members(members).all() and 0.04 < loaded.mask_members(others).mean() < 0.08
    assert torch.equal(loaded.to_bits(2), bits)
