"""Whole trainings on the Triton kernels: in the interpreter, and on a GPU."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import subpool_dgl as sp
from subpool_dgl.training import checkpoints
from tests.graphs import pair
from tests.training.test_exactness import sparse_features

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NETWORKS = [("gcn", "mean"), ("sage", "max"), ("gat", "attn")]


def fit_and_finetune(model, source, target, epochs):
    """Return both steps' losses and scores."""
    model.fit(source, epochs=epochs, validation=source, lr=0.01).finetune(target, epochs=epochs)
    return [torch.tensor([*h.losses, *h.scores]) for h in model.history_.values()]


@pytest.mark.parametrize(("backbone", "pooling"), NETWORKS)
def test_interpreter_gives_the_losses_of_the_cpu(backbone, pooling, request):
    graphs, sampler = pair(40), sp.RandomWalk(2, 2)
    model = sp.SubgraphClassifier(backbone, sampler, pooling, hidden=8, layers=1)
    expected = fit_and_finetune(model, *graphs, epochs=2)
    request.getfixturevalue("interpreter")
    assert_close(fit_and_finetune(model, *graphs, epochs=2), expected, rtol=1e-4, atol=1e-5)


@needs_gpu
def test_gpu_gives_the_losses_of_the_cpu_from_acm_to_dblp(real_data):
    source, target = sp.split(sp.load("acm"), 0.6, 0.2), sp.split(sp.load("dblp"), 0.1, 0.1)
    models = [sp.SubgraphClassifier(device=device) for device in ("cpu", "cuda")]
    for model in models:
        model.fit(source, epochs=500).finetune(target)
    expected, actual = (model.history_["fit"].losses for model in models)
    assert actual[:50] == pytest.approx(expected[:50], rel=1e-4)
    assert models[1].score(target) == pytest.approx(models[0].score(target), abs=0.005)


@needs_gpu
@pytest.mark.parametrize(("backbone", "pooling"), NETWORKS)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_training_on_a_gpu_repeats_exactly(backbone, pooling, is_sparse):
    graphs = [sparse_features(g) if is_sparse else g for g in pair(feature_count=70)]
    model = sp.SubgraphClassifier(backbone, pooling=pooling, dropout=0.3, device="cuda")
    actual = fit_and_finetune(model, *graphs, epochs=40)
    assert_close(actual, fit_and_finetune(model, *graphs, epochs=40), rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [{}, {"backbone": "sage", "pooling": "max"}, {"backbone": "gat"}, {"batch_size": 100}],
    ids=str,
)
def test_checkpoint_resumes_exactly_on_a_gpu(settings, tmp_path, monkeypatch):
    source = pair(feature_count=70)[0]
    model = sp.SubgraphClassifier(dropout=0.3, device="cuda", **settings)
    expected = model.fit(source, epochs=40, validation=source).network_.state_dict(), model.history_

    def interrupt_training(epoch, epochs):
        if epoch == 35:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    model.set_params(checkpoint=tmp_path, progress=interrupt_training)
    with pytest.raises(KeyboardInterrupt):
        model.fit(source, epochs=40, validation=source)
    resumed_epochs = []
    model.set_params(progress=lambda epoch, epochs: resumed_epochs.append(epoch))
    model.fit(source, epochs=40, validation=source)
    assert resumed_epochs[0] > 30
    assert model.history_ == expected[1]
    assert_close(model.network_.state_dict(), expected[0], rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize(
    ("settings", "max_waits"),
    [({}, 4), ({"backbone": "gat"}, 4), ({"batch_size": 20}, 64)],
    ids=str,
)
def test_host_rarely_waits_for_the_gpu(settings, max_waits):
    """64 epochs may wait twice per 32 epochs, or in batches once per epoch."""
    source, wait_counts = pair()[0], {}
    validation = None if "batch_size" in settings else source
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        def count_waits(epoch, epochs):
            wait_counts[epoch] = sum("synchronizing" in str(w.message) for w in caught)

        model = sp.SubgraphClassifier(device="cuda", progress=count_waits, **settings)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            model.fit(source, epochs=70, validation=validation)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert 0 < wait_counts[69] - wait_counts[5] <= max_waits
