"""Federated averaging on an edge: over its cluster of devices, then over its neighbourhood.

Both are means weighted by numbers of samples, w = sum(n_i * w_i) / sum(n_i). The arithmetic is in
splitcore/learning/aggregation.py. `Edge._aggregate` calls these functions at the end of a round.
"""

from collections.abc import Collection, Sequence

from edge_server.shared_body import SharedBody
from splitcore.config.train import TrainConfig
from splitcore.learning.aggregation import WeightedTensors, drop_weight, weighted_mean, with_weight
from splitcore.learning.optimizer import optimizer_step
from splitcore.learning.split_model import Weights

_VELOCITY = "@"
"""The prefix of the names under which server momentum's state is kept among the weights."""

DeviceResults = dict[int, tuple[Weights, int]]
"""By device, in id order: its weights after the round, and the number of samples in its shard."""


def cluster_mean(
    results: DeviceResults, shared_body: SharedBody | None, takes_turns: bool
) -> WeightedTensors:
    """The mean over one edge's participants (SD-HFSL's eq. 3).

    If devices take turns, each continued from the one before, so the last one's weights are used.
    """
    if not results:
        return {}
    copies, num_samples = zip(*results.values(), strict=True)
    if takes_turns:
        return with_weight(copies[-1], sum(num_samples))
    if shared_body is not None:
        body = shared_body.step(results)
        copies = tuple({n: body.get(n, t) for n, t in copy.items()} for copy in copies)
    return weighted_mean(map(with_weight, copies, num_samples, strict=True))


def neighbourhood_mean(
    weights: Weights,
    cluster_means: Sequence[WeightedTensors],
    momentum: float,
    trainable: Collection[str],
) -> Weights:
    """An edge's new `weights`: the mean of its own and its neighbours' cluster means (eq. 4).

    With server momentum, (weights - mean) is the gradient of an SGD step with learning rate 1.
    """
    mean = drop_weight(weighted_mean(cluster_means))
    if momentum:
        gradients = {n: weights[n] - t for n, t in mean.items() if n in trainable}
        old = {name.removeprefix(_VELOCITY): t for name, t in weights.items()}
        new = optimizer_step(old, gradients, TrainConfig(momentum=momentum), lr=1.0)
        mean |= {name if name in mean else _VELOCITY + name: t for name, t in new.items()}
    return weights | mean
