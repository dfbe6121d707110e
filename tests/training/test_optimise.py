import pytest
import torch

from geoshot.model.networks.parts import Top
from geoshot.training.checkpoints import Checkpoint
from geoshot.training.optimise import Rates, optimise


class AlwaysDue(Checkpoint):
    is_due = True


def train(checkpoint, stop_at=None):
    """The steps that ran, and what they learnt."""
    torch.manual_seed(0)
    top = Top(torch.nn.Linear(2, 1), 1)
    head = torch.nn.Parameter(torch.ones(2))
    steps = []

    def losses(step):
        if step == stop_at:
            raise KeyboardInterrupt
        steps.append(step)
        return {"distance": (top.body(head) - step).square().sum()}

    optimise(top, [head], losses, 6, Rates(0.1, 0.1), checkpoint=checkpoint)
    return steps, [top.body.weight.tolist(), head.tolist()]


def test_a_loop_goes_on_from_its_checkpoint_to_the_same_weights(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(AlwaysDue(tmp_path / "state"), stop_at=3)
    steps, resumed = train(Checkpoint(tmp_path / "state"))
    _, unbroken = train(None)
    assert steps == [3, 4, 5]
    assert resumed == unbroken
