import pytest
import torch

import subpool_dgl as sp
from subpool_dgl.training import checkpoints
from tests.graphs import edited, pair
from tests.training.test_own_parts import OwnGnn


def classifier(backbone="gcn", **settings):
    def run(source, target, folder, progress=None):
        model = sp.SubgraphClassifier(
            backbone, dropout=0.3, checkpoint=folder, progress=progress, **settings
        )
        model.fit(source, epochs=8, lr=0.05, validation=source)
        return model.finetune(target, "full", epochs=8, lr=0.05, patience=3).finetune(
            target, epochs=4
        )

    return run


def auto(source, target, folder, progress=None):
    return sp.AutoTransfer("sage", epochs=4, hidden=8, checkpoint=folder, progress=progress).fit(
        source, target
    )


def count_epochs(run, *arguments, stop_at=None):
    """The model, and how many epochs it took."""
    epochs = []

    def count(*_):
        epochs.append(None)
        if len(epochs) == stop_at:
            raise KeyboardInterrupt

    return run(*arguments, count), len(epochs)


@pytest.mark.parametrize("run", [classifier(), classifier(OwnGnn), classifier(batch_size=50), auto])
@pytest.mark.parametrize("stop_at", [5, 12])
def test_a_stopped_job_resumes_to_the_same_result(run, stop_at, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    source, target = pair()
    straight, all_epochs = count_epochs(run, source, target, None)
    with pytest.raises(KeyboardInterrupt):
        count_epochs(run, source, target, tmp_path, stop_at=stop_at)
    resumed, epochs = count_epochs(run, source, target, tmp_path)
    assert epochs == all_epochs - stop_at + 1
    assert torch.equal(resumed.predict_proba(target), straight.predict_proba(target))
    assert getattr(resumed, "history_", None) == getattr(straight, "history_", None)
    assert count_epochs(run, source, target, tmp_path)[1] == 0


def test_no_other_jobs_checkpoint_is_used(tmp_path):
    source, target = pair()
    classifier()(source, target, tmp_path)
    louder = edited(source, feat=2 * source.graph.ndata["feat"])
    for run, graph in ((classifier(), louder), (classifier(pooling="sum"), source)):
        models = (run(graph, target, folder) for folder in (None, tmp_path))
        assert torch.equal(*(model.predict_proba(target) for model in models))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""]
)
def test_a_damaged_checkpoint_is_trained_again(damage, tmp_path):
    source, target = pair()
    first, all_epochs = count_epochs(classifier(), source, target, tmp_path)
    for file in tmp_path.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    second, epochs = count_epochs(classifier(), source, target, tmp_path)
    assert epochs == all_epochs and torch.equal(first.embed(target), second.embed(target))


def assert_unshared(folder, *fits):
    """Each fit gives its own result, though all have the same folder."""
    target = pair()[1]
    for fit in fits:
        assert torch.equal(*(fit(place).predict_proba(target) for place in (None, folder)))
    assert len(list(folder.iterdir())) == len(fits)


def test_training_on_a_graph_is_not_taken_for_validating_on_it(tmp_path):
    a, b = pair()
    assert_unshared(
        tmp_path,
        lambda folder: sp.SubgraphClassifier(checkpoint=folder).fit([a, b], epochs=3),
        lambda folder: sp.SubgraphClassifier(checkpoint=folder).fit(a, validation=b, epochs=3),
    )


def fit_with(**parts):
    return lambda folder: sp.SubgraphClassifier(checkpoint=folder, **parts).fit(pair()[0], epochs=3)


def test_two_lambdas_are_two_samplers(tmp_path):
    samplers = lambda g: sp.KHop(1)(g), lambda g: sp.KHop(2)(g)
    assert_unshared(tmp_path, *(fit_with(sampler=sampler) for sampler in samplers))


OWN_CODE = """
import torch
SCALE = 1
def finish(x):
    return SCALE * x.relu()
class Net(torch.nn.Linear):
    def __init__(self, width):
        super().__init__(width, 4)
        self.dropout = torch.nn.Dropout(0.1)
    def forward(self, g, x):
        return finish(self.dropout(super().forward(x)) + 1)
"""


def test_an_edit_to_a_backbones_code_is_noticed(tmp_path):
    def backbone(*edit):
        exec(OWN_CODE.replace(*edit), names := {"__name__": "mine"})
        return names["Net"]

    edits = [("", ""), ("+ 1", "+ 2"), ("relu", "tanh"), ("SCALE = 1", "SCALE = 2"), ("0.1", "0.5")]
    assert_unshared(tmp_path, *(fit_with(backbone=backbone(*edit)) for edit in edits))
    fit_with(backbone=backbone("import torch", "import torch  # the same"))(tmp_path)
    assert len(list(tmp_path.iterdir())) == len(edits)
