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


def test_a_step_spoils_no_gradient_that_shares_its_memory():
    model = nn.Sequential(Shifted())
    split_model = SplitModel(model, dict(model.named_children()), loss=None)
    part = Stage(split_model)
    part.adopt(split_model.initial)
    part.forward([1], {"": torch.zeros(1, 3, requires_grad=True)}, seed=0)
    returned = part.backward({"": torch.tensor([[1.0, 2.0, 4.0]])})
    part.step(TrainConfig(), lr=0.5)
    assert returned[""].tolist() == [[1, 2, 4]]
    assert [weight.tolist() for weight in part.weights.values()] == [[-0.5, -1, -2]] * 2
