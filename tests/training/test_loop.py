import pytest
import torch
from torch import nn

import subpool_dgl as sp
from subpool_dgl.training.config import TrainingConfig
from subpool_dgl.training.loop import train
from subpool_dgl.training.process_group import SINGLE_PROCESS
from subpool_dgl.training.validation import Validation


class ScriptedObjective:
    """Scores come from a list, and the weights after each epoch are recorded."""

    group, steps_per_epoch = SINGLE_PROCESS, 1

    def __init__(self, module, scores=None):
        self.module, self.states, remaining = module, [], iter(scores or ())
        self.validation = scores and Validation(
            [self.record_state], [None], lambda *_: next(remaining)
        )

    def iterate_losses(self, epoch):
        x = torch.arange(12).view(4, 3).to(next(self.module.parameters()))
        return [self.module(x).sin().sum()]

    def record_state(self):
        state = self.module.state_dict()
        self.states.append({name: x.to("cpu", copy=True) for name, x in state.items()})
        return next(self.module.parameters())


@pytest.mark.parametrize(
    ("scores", "patience", "kept_epoch", "epoch_count"),
    [
        ([1, 3, 2, 3, 0, 0, 0, 9], 3, 3, 6),
        ([5, 1, 1, 1, 9], 3, 0, 3),
        (range(101), 3, 100, 100),
        ([*range(38), *[0] * 50], 40, 37, 77),
        ([*range(38), *[0] * 63], None, 37, 100),
    ],
)
def test_the_later_best_epoch_is_kept_and_no_extra_epoch_runs(
    scores, patience, kept_epoch, epoch_count, device
):
    module = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).to(device)
    objective = ScriptedObjective(module, scores)
    history = train(module, objective, TrainingConfig(100, 0.1, patience=patience))
    assert (history.kept_epoch, len(history.losses)) == (kept_epoch, epoch_count)
    assert history.scores == list(scores)[: epoch_count + 1]
    assert len(objective.states) == epoch_count + 1
    for name, tensor in module.state_dict().items():
        assert tensor.cpu().equal(objective.states[kept_epoch][name])


def test_without_validation_the_last_epoch_is_kept(device):
    module = nn.Linear(3, 2).to(device)
    history = train(module, ScriptedObjective(module), TrainingConfig(40, 0.01, patience=3))
    assert (history.kept_epoch, len(set(history.losses)), history.scores) == (40, 40, [])


def test_divergence_is_an_error():
    module = nn.Linear(3, 2)
    module.register_forward_hook(lambda _, __, output: output * torch.inf)
    with pytest.raises(sp.InputError, match="diverged"):
        train(module, ScriptedObjective(module), TrainingConfig(5, 0.1))
