"""Builds, checks and profiles the SplitModel that a scenario's `model` and `train.loss`
describe."""

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from splitcore.codecs.apply import CodecSet
from splitcore.config.scenario import Scenario
from splitcore.data.dataset import IGNORED, Dataset, Samples
from splitcore.errors import SplitbedError, unknown
from splitcore.learning.compute_device import seed_generators
from splitcore.learning.cutting import equivalence, traced_blocks
from splitcore.learning.cutting.model_hooks import with_model_hooks
from splitcore.learning.losses import build_loss, ignored_labels
from splitcore.learning.model_spec import ModelSpec
from splitcore.learning.models import MODELS, Task
from splitcore.learning.split_model import SplitModel, precision_of
from splitcore.learning.stage import Stage
from splitcore.learning.state.discovery import find_state
from splitcore.learning.state.encoding import EXTRA_STATE
from splitcore.learning.state.module_state import evaluating, qualified, restored, start_training
from splitcore.profiling.profiler import Profiler
from splitcore.schedule.profile import Profile
from splitcore.schedule.schemes import SCHEMES
from splitcore.schedule.steps import micro_sizes
from splitcore.usercode import UserFiles, file_of


def build_and_profile(
    scenario: Scenario,
    files: UserFiles,
    dataset: Dataset,
    batch_sizes: Sequence[int],
    *,
    timed: bool = False,
) -> tuple[SplitModel, Profile]:
    """Build the split model, check it on real samples, and profile its blocks.

    The blocks are timed if the run needs that, or if the profile is asked for as `timed`.
    """
    train = dataset.train
    task = Task(train.x.shape[1:], dataset.classes, dataset.tokens)
    split_model = build_split_model(scenario, files, task, _trial_samples(train, 4))
    with files.wrap_user_errors(f"running the model on samples of shape {task.shape}"):
        try:
            profile = _profile(scenario, files, split_model, train, batch_sizes, timed=timed)
            least = min(*trained_sizes(scenario, batch_sizes), 2)
            with restored(split_model.model, *split_model.blocks, tensors=False):
                _check_batch(split_model, *_trial_batch(split_model, train, least), dataset)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise SplitbedError(
                "model: its BatchNorm cannot train on a batch of one sample; give every device a "
                "batch size and a shard of at least 2 for each micro-batch, or use GroupNorm"
            ) from None
    return split_model, profile


def trained_sizes(scenario: Scenario, batch_sizes: Iterable[int]) -> set[int]:
    """Every batch or micro-batch size that a block may be run on, whatever the cuts."""
    cut_counts = SCHEMES[scenario.scheme].cut_counts
    micro_batch_counts = {scenario.train.micro_batches if count else 1 for count in cut_counts}
    return {*micro_sizes(size, count) for size in set(batch_sizes) for count in micro_batch_counts}


def batch_norm_notes(scenario: Scenario, split_model: SplitModel) -> list[str]:
    """A warning for the user if micro-batches change what BatchNorm learns."""
    count = scenario.train.micro_batches
    norms = (
        m for m in split_model.model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)
    )
    by_batch = any(norm.training or norm.running_mean is None for norm in norms)
    if not (by_batch and count > 1 and any(SCHEMES[scenario.scheme].cut_counts)):
        return []
    return [
        f"BatchNorm normalises each of the {count} micro-batches by its own statistics, so the "
        "weights differ from those of whole batches; GroupNorm or train.micro_batches=1 avoids this"
    ]


def _profile(
    scenario: Scenario,
    files: UserFiles,
    split_model: SplitModel,
    train: Samples,
    batch_sizes: Sequence[int],
    *,
    timed: bool,
) -> Profile:
    profile = Profiler(split_model, *_trial_batch(split_model, train, 3)).counted()
    edges_compute = any(SCHEMES[scenario.scheme].cut_counts)
    by_speed = any(
        section.speed for section in (scenario.computers if edges_compute else scenario.devices)
    )
    uncounted = not all(block.forward_flops for block in profile.blocks)
    if not (timed or (by_speed and (scenario.emulation.compute == "measured" or uncounted))):
        return profile
    sizes = trained_sizes(scenario, batch_sizes)
    profiler = Profiler(split_model, *_trial_batch(split_model, train, max(sizes)))
    return profiler.timed(sizes, scenario.train, CodecSet(scenario, files))


def _trial_samples(train: Samples, count: int) -> Tensor:
    """The first `count` samples, or noise if they are a simulation's blank placeholders."""
    x = torch.from_numpy(train.batch(slice(count))[0])
    return x if x.any() or not x.is_floating_point() else Task(x.shape[1:], 0).noise(len(x))


def _trial_batch(split_model: SplitModel, train: Samples, count: int) -> tuple[Tensor, Tensor]:
    return split_model.to_model_dtype(_trial_samples(train, count)), torch.tensor(train.y[:count])


def call_model_function(
    scenario: Scenario, files: UserFiles, task: Task
) -> tuple[nn.Module, dict[str, nn.Module] | None]:
    """Call the scenario's model function. Return its module, and its blocks if it gives any."""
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
    seed_generators(scenario.seed)
    with files.wrap_user_errors("building the model"):
        return _model_and_blocks(build(**options), name)


def build_split_model(
    scenario: Scenario, files: UserFiles, task: Task, trial: Tensor | None = None
) -> SplitModel:
    """Build the model and cut it into blocks, examining it on the `trial` samples or on noise."""
    model, blocks = call_model_function(scenario, files, task)
    spec, evaluation_blocks = ModelSpec(ignored_labels=[IGNORED]), None
    with files.wrap_user_errors(f"running the model on samples of shape {task.shape}"):
        samples = task.noise(4) if trial is None else trial
        samples = samples if task.tokens else samples.to(precision_of(model))
        samples = samples[torch.arange(4) % len(samples)]
        if lazy := _lazy_tensors(model):
            with evaluating(model), torch.no_grad():
                model(samples.clone())
            spec.lazy_shapes = {name: list(tensor.shape) for name, tensor in lazy.items()}
        start_training(model)
        if file_of(scenario.model.name):
            spec.attributes, spec.written = find_state(model, samples)
        if blocks is None and _is_sequential(model):
            blocks = with_model_hooks(model, _children(model))
        else:
            if blocks is None:
                opaque = {*spec.attributes, *(name.rpartition(".")[0] for name in lazy)}
                blocks, spec.trace = traced_blocks.cut_into_blocks(model, samples[:2], opaque)
                blocks = with_model_hooks(model, blocks)
                if scenario.privacy.clip_activations:
                    evaluation_blocks = traced_blocks.evaluation_blocks(
                        model, samples[:2], spec.trace
                    )
            _check_state_has_a_block(model, blocks, spec)
            equivalence.check(model, list(blocks.values()), samples)
    _check_state_has_a_block(model, blocks, spec)
    split_model = _split_model(scenario, files, model, blocks, spec)
    if evaluation_blocks:
        split_model.evaluation_blocks = list(with_model_hooks(model, evaluation_blocks).values())
    return split_model


def rebuild_split_model(
    scenario: Scenario, files: UserFiles, task: Task, spec: ModelSpec
) -> SplitModel:
    """Rebuild on a worker the split model that `spec` describes, without running any samples."""
    model, blocks = call_model_function(scenario, files, task)
    with files.wrap_user_errors("building the model"):
        for name, tensor in _lazy_tensors(model).items():
            tensor.materialize(spec.lazy_shapes[name])
        start_training(model)
        if blocks is None:
            cut = (
                traced_blocks.rebuild_blocks(model, spec.trace) if spec.trace else _children(model)
            )
            blocks = with_model_hooks(model, cut)
    return _split_model(scenario, files, model, blocks, spec)


def _split_model(
    scenario: Scenario,
    files: UserFiles,
    model: nn.Module,
    blocks: dict[str, nn.Module],
    spec: ModelSpec,
) -> SplitModel:
    source = f"{scenario.model.options} {files.digest(scenario.model.name)}"
    return SplitModel(model, blocks, build_loss(scenario, files), source, spec)


def _is_sequential(model: nn.Module) -> bool:
    return getattr(model.forward, "__func__", None) is nn.Sequential.forward


def _children(model: nn.Module) -> dict[str, nn.Module]:
    return {key: block for key, block in model._modules.items() if block is not None}


def _lazy_tensors(model: nn.Module) -> dict[str, Any]:
    tensors = *model.named_parameters(), *model.named_buffers()
    return {name: tensor for name, tensor in tensors if nn.parameter.is_lazy(tensor)}


def _check_state_has_a_block(
    model: nn.Module, blocks: dict[str, nn.Module], spec: ModelSpec
) -> None:
    inside = {*block.modules() for block in blocks.values()}
    for path, module in model.named_modules():
        changing = [*spec.attributes.get(path, ())]
        changing += ["extra state"] * (qualified(path, EXTRA_STATE) in spec.written)
        if changing and module not in inside:
            raise SplitbedError(
                f"model: training changes {qualified(path, changing[0])}, which belongs to none of "
                "its blocks; keep it in the submodule that uses it"
            )


def _check_batch(split_model: SplitModel, x: Tensor, y: Tensor, dataset: Dataset) -> None:
    """Check that the model and the loss can train on this batch, and record the ignored labels."""
    stage = Stage(split_model)
    stage.load_weights(split_model.initial)
    output = stage.forward(split_model.all_blocks, {"": x.clone()}, seed=0)
    shape = tuple(output[""].shape) if "" in output else ()
    classes = dataset.classes
    if shape and shape[:-1] == y.shape:
        labels = np.concatenate([dataset.train.y.ravel(), dataset.test.y.ravel()])
        ignored = split_model.spec.ignored_labels = ignored_labels(
            split_model.loss, labels, output[""]
        )
        if classes - 1 in ignored:  # such as 255 for "no label", which needs no score
            classes = int(labels[~np.isin(labels, ignored)].max(initial=0)) + 1
    if shape[:-1] != y.shape or shape[-1] < classes:
        raise SplitbedError(
            f"model: for {len(x)} samples of {classes} classes it must return scores of shape "
            f"{(*y.shape, classes)}, not {shape or 'a tuple'}"
        )
    loss = split_model.loss(output[""], y)
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise SplitbedError(
            "train.loss: it must return one number, the batch's mean, as a tensor that depends on "
            "the model's parameters"
        )


def takes_labels_as_given(split_model: SplitModel, renumbered: Dataset) -> bool:
    """Whether the model or the loss was written for the labels before they were renumbered.

    That is the case if the model has an output for the highest label, or the loss ignores a label.
    """
    assert renumbered.with_original_labels is not None
    (stage := Stage(split_model)).load_weights(split_model.initial)
    x, _ = split_model.batch(renumbered.train, slice(2))
    scores = stage.forward(split_model.all_blocks, {"": x}, seed=0)[""]
    labels = np.union1d(renumbered.with_original_labels.train.y, renumbered.train.y)
    ignores = set(ignored_labels(split_model.loss, labels, scores)) - {IGNORED}
    return bool(ignores) or scores.shape[-1] >= renumbered.with_original_labels.classes


def _model_and_blocks(built: Any, name: str) -> tuple[nn.Module, dict[str, nn.Module] | None]:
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
