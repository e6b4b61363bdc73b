import torch
from torch import nn

from splitcore.config.train import TrainConfig
from splitcore.learning.split_model import SplitModel
from splitcore.learning.stage import Stage


class Shifted(nn.Module):
    """On a batch of one, autograd gives both parameters views of the input's own gradient."""

    def __init__(self):
        super().__init__()
        self.one, self.other = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(3))

    def forward(self, x):
        return x + self.one.view(1, 3) + self.other.view(1, 3)


def test_an_optimizer_step_overwrites_no_gradient_that_shares_its_memory():
    model = nn.Sequential(Shifted())
    split_model = SplitModel(model, dict(model.named_children()), loss=None)
    stage = Stage(split_model)
    stage.load_weights(split_model.initial)
    stage.forward([1], {"": torch.zeros(1, 3, requires_grad=True)}, seed=0)
    returned = stage.backward({"": torch.tensor([[1.0, 2.0, 4.0]])})
    stage.step(TrainConfig(), lr=0.5)
    assert returned[""].tolist() == [[1, 2, 4]]
    assert [weight.tolist() for weight in stage.weights.values()] == [[-0.5, -1, -2]] * 2
