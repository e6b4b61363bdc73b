"""From a scenario's `model` and `train.loss` to a Network."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from splitcore.data.dataset import IGNORED, Dataset, Samples
from splitcore.errors import SplitbedError, unknown
from splitcore.learning import conversion, tracing
from splitcore.learning.coding import Coder
from splitcore.learning.models import MODELS, Task
from splitcore.learning.network import Loss, Network, precision_of
from splitcore.learning.part import Part
from splitcore.learning.profiling import Profiler
from splitcore.profile import Profile
from splitcore.scenario import Scenario
from splitcore.schemes import SCHEMES
from splitcore.steps import micro_sizes
from splitcore.usercode import UserFiles, file_of


def build_and_profile(
    scenario: Scenario,
    files: UserFiles,
    dataset: Dataset,
    batch_sizes: Sequence[int],
    *,
    timed: bool = False,
) -> tuple[Network, Profile]:
    """The network, checked in every way that needs real samples, and what its blocks cost.

    The blocks are timed if the run needs that, or if the profile is asked for as `timed`.
    """
    train = dataset.train
    task = Task(train.x.shape[1:], dataset.classes, dataset.tokens)
    network = build_network(scenario, files, task, torch.from_numpy(train.batch(slice(4))[0]))
    with files.blamed(f"running the model on samples of shape {task.shape}"):
        try:
            profile = _profile(scenario, files, network, train, batch_sizes, timed=timed)
            least = min(*trained_sizes(scenario, batch_sizes), 2)
            _check_batch(network, *network.batch(train, slice(least)), dataset.classes)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise SplitbedError(
                "model: its BatchNorm cannot train on a batch of one sample; give every device a "
                "batch size and a shard of at least 2 for each micro-batch, or use GroupNorm"
            ) from None
    return network, profile


def trained_sizes(scenario: Scenario, batch_sizes: Iterable[int]) -> set[int]:
    """The numbers of samples that go through a block at once, at any cuts."""
    cut_counts = SCHEMES[scenario.scheme].cut_counts
    pieces = {scenario.train.micro_batches if count else 1 for count in cut_counts}
    return {*micro_sizes(size, count) for size in set(batch_sizes) for count in pieces}


def _profile(
    scenario: Scenario,
    files: UserFiles,
    network: Network,
    train: Samples,
    batch_sizes: Sequence[int],
    *,
    timed: bool,
) -> Profile:
    profile = Profiler(network, *network.batch(train, slice(3))).counted()
    edges_compute = any(SCHEMES[scenario.scheme].cut_counts)
    by_speed = any(
        each.speed for each in (scenario.computers if edges_compute else scenario.devices)
    )
    uncounted = not all(block.forward_flops for block in profile.blocks)
    if not (timed or (by_speed and (scenario.emulation.compute == "measured" or uncounted))):
        return profile
    sizes = trained_sizes(scenario, batch_sizes)
    profiler = Profiler(network, *network.batch(train, slice(max(sizes))))
    return profiler.timed(sizes, scenario.train, Coder(scenario, files))


def build_network(
    scenario: Scenario, files: UserFiles, task: Task, trial: Tensor | None = None
) -> Network:
    """Blocks that are not the model's own children are checked on `trial` samples, if given."""
    name, options = scenario.model.name, scenario.model.options
    if file_of(name):
        build = files.load(name)
    elif name in MODELS:
        build = functools.partial(MODELS[name], task)
        known = list(inspect.signature(build).parameters)
        if wrong := next((option for option in options if option not in known), None):
            raise SplitbedError(f"model: {unknown(f'{name} option', wrong, known)}")
    else:
        raise SplitbedError(f"model: {unknown('model', name, [*MODELS, 'FILE.py:FUNCTION'])}")
    torch.manual_seed(scenario.seed)
    with files.blamed("building the model"):
        model, blocks = _unpacked(build(**options), name)

    with files.blamed(f"running the model on samples of shape {task.shape}"):
        samples = task.blank(2) if trial is None else trial
        samples = samples if task.tokens else samples.to(precision_of(model))
        blank = samples.new_zeros(2, *task.shape)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            model.eval()(blank.clone())
        for module in model, *(blocks or {}).values():
            module.train()
        if blocks is None and type(model).forward is nn.Sequential.forward:
            blocks = {key: block for key, block in model._modules.items() if block is not None}
        else:
            blocks = blocks or tracing.cut_into_blocks(model, blank)
            if trial is not None:
                conversion.check(model, list(blocks.values()), samples)
    return Network(model, blocks, _loss(scenario, files), f"{options} {files.digest(name)}")


def _check_batch(network: Network, x: Tensor, y: Tensor, classes: int) -> None:
    """Make sure that the model and the loss can train on such a batch."""
    part = Part(network)
    part.adopt(network.initial)
    output = part.forward(network.all_blocks, {"": x.clone()}, seed=0)
    shape = tuple(output[""].shape) if "" in output else ()
    if shape[:-1] != y.shape or shape[-1] < classes:
        raise SplitbedError(
            f"model: for {len(x)} samples of {classes} classes it must return scores of shape "
            f"{(*y.shape, classes)}, not {shape or 'a tuple'}"
        )
    loss = network.loss(output[""], y)
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise SplitbedError(
            "train.loss: it must return one number, the batch's mean, as a tensor that depends on "
            "the model's parameters"
        )


def _unpacked(built: Any, name: str) -> tuple[nn.Module, dict[str, nn.Module] | None]:
    match built:
        case nn.Module():
            return built, None
        case nn.Module() as model, [*blocks] if blocks and all(
            isinstance(block, nn.Module) for block in blocks
        ):
            return model, {
                f"{i}-{type(block).__name__}": block for i, block in enumerate(blocks, 1)
            }
    raise SplitbedError(
        f"model: {name} must return an nn.Module, or a model and a list of its blocks, "
        f"not {type(built).__name__}"
    )


def _loss(scenario: Scenario, files: UserFiles) -> Loss:
    name, options = scenario.train.loss.name, scenario.train.loss.options
    if name == "cross-entropy":
        with files.blamed("making the loss"):
            return _CrossEntropy(**options)
    if not file_of(name):
        raise SplitbedError(
            f"train.loss: {unknown('loss', name, ['cross-entropy', 'FILE.py:NAME'])}"
        )
    found = files.load(name)
    with files.blamed("making the loss"):
        loss: Loss = (
            found(**options) if isinstance(found, type) else functools.partial(found, **options)
        )
    if isinstance(module := getattr(loss, "func", loss), nn.Module) and any(
        parameter.requires_grad for parameter in module.parameters()
    ):
        raise SplitbedError("train.loss: its parameters would never train; put them in the model")
    return loss


@dataclass(frozen=True)
class _CrossEntropy:
    """Classes are the scores' last axis, so a sample may have a label for each of its tokens."""

    label_smoothing: float = 0.0
    weight: list[float] | None = None

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(
            scores.flatten(0, -2),
            labels.flatten(),
            None if self.weight is None else scores.new_tensor(self.weight),
            label_smoothing=self.label_smoothing,
        )

    def mass(self, labels: Tensor) -> float:
        """What the mean over these labels divides by."""
        counted = labels[labels != IGNORED].cpu()
        if self.weight is None:
            return len(counted)
        return torch.tensor(self.weight, dtype=torch.float64)[counted].sum().item()
