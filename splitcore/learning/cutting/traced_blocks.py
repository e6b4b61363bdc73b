"""Cuts an ordinary module into blocks, using a torch.fx trace of its training pass.

There is at most one cut between two consecutive weighted layers, where the fewest bytes cross. So
normalisation, activation and pooling stay with the preceding layer. Every tensor that is still
needed crosses the cut, in a tuple. No cut falls inside a small module with its own skip connection,
such as a residual block, or where the raw samples would cross.
"""

import difflib
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from splitcore.errors import SplitbedError
from splitcore.learning.cutting.equivalence import HOW_TO_PASS_BLOCKS
from splitcore.learning.cutting.tracer import trace
from splitcore.learning.model_spec import TraceSpec
from splitcore.learning.state.module_state import evaluating, restored

MAX_TRACED_BLOCKS = 64
_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict


def cut_into_blocks(
    model: nn.Module, samples: Tensor, opaque: Collection[str] = ()
) -> tuple[dict[str, nn.Module], TraceSpec]:
    """The blocks, and what `rebuild_blocks` needs to make the same ones without samples."""
    with restored(model):
        model(samples.clone())  # so that a mistake in the model is not blamed on tracing
    module, opaque = trace(model, opaque)
    with restored(model, module):
        sampled = _SampledTrace(module, samples)
        cuts = sampled.cuts()
    spec = TraceSpec(opaque=opaque, cuts=cuts, numbers=sampled.numbers(cuts))
    return sampled.blocks(cuts, spec.numbers), spec


def rebuild_blocks(model: nn.Module, spec: TraceSpec) -> dict[str, nn.Module]:
    return _Trace(trace(model, spec.opaque)[0]).blocks(spec.cuts, spec.numbers)


def evaluation_blocks(model: nn.Module, samples: Tensor, spec: TraceSpec) -> dict[str, nn.Module]:
    """The blocks at the same cuts, traced in evaluation mode, since a trace freezes the mode."""
    training = _Trace(trace(model, spec.opaque)[0])
    with restored(model), evaluating(model):
        testing = _SampledTrace(trace(model, spec.opaque)[0], samples)
    training_ops, testing_ops = (
        [(n.op, n.target) for n in each.operations] for each in (training, testing)
    )
    matches = difflib.SequenceMatcher(
        None, training_ops, testing_ops, autojunk=False
    ).get_matching_blocks()
    # Each cut goes before the first later operation that both modes share.
    cuts = [
        next(
            other + max(cut - own, 0)
            for own, other, size in matches
            if cut < own + size or not size
        )
        for cut in spec.cuts
    ]
    if len({0, *cuts, len(testing.operations)}) < len(cuts) + 2:
        raise SplitbedError(
            "model: it must be tested at its cut under privacy.clip_activations, but runs other "
            f"layers in evaluation mode; {HOW_TO_PASS_BLOCKS}"
        )
    return testing.blocks(cuts, testing.numbers(cuts))


def _packed(value: Any) -> Tensor:
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _unpacked(tensor: Tensor, was_size: bool) -> Any:
    return torch.Size(tensor.tolist()) if was_size else tensor.item()


class _Trace:
    """A traced model's operations, in order.

    Position p lies just before operation p. Reading a parameter or buffer does not count as an
    operation, because each block reads its own.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        self._input, *nodes, self._output = module.graph.nodes
        self.operations: list[fx.Node] = [node for node in nodes if node.op != "get_attr"]
        place = {
            node: p for p, node in enumerate((self._input, *self.operations, self._output), -1)
        }
        self._crossing: list[list[fx.Node]] = [[] for _ in range(len(self.operations) + 1)]
        for node in self._input, *self.operations:
            for position in range(place[node], max(map(place.__getitem__, node.users), default=-1)):
                self._crossing[position + 1].append(node)

    def blocks(self, cuts: Sequence[int], numbers: Mapping[str, bool]) -> dict[str, nn.Module]:
        bounds = [0, *cuts, len(self.operations)]
        return {
            f"{number}-{self._name(start, end)}": self._block(start, end, numbers)
            for number, (start, end) in enumerate(itertools.pairwise(bounds), 1)
        }

    def _name(self, start: int, end: int) -> str:
        """A block's name: the innermost module that holds all of its weighted layers."""
        weighted = [node for node in self.operations[start:end] if self._parameters(node)]
        heavy = [n for n in weighted if any(p.dim() > 1 for p in self._parameters(n))]
        paths = [list(_enclosing(node)) for node in heavy or weighted]
        shared = [path for path in paths[0] if all(path in each for each in paths)] if paths else []
        return (shared or ["model"])[-1].removeprefix("model.")

    def _block(self, start: int, end: int, numbers: Mapping[str, bool]) -> nn.Module:
        graph, entering = fx.Graph(), self._crossing[start] if start else [self._input]
        value, copies = graph.placeholder("value"), {}
        for index, node in enumerate(entering):
            copies[node] = value
            if len(entering) > 1:
                copies[node] = graph.call_function(operator.getitem, (value, index))
            if node.name in numbers:
                arguments = copies[node], numbers[node.name]
                copies[node] = graph.call_function(_unpacked, arguments)

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for node in self.operations[start:end]:
            copy_of(node)
        if end == len(self.operations):
            copy_of(self._output)
        else:
            leaving = [
                copies[node]
                if node.name not in numbers
                else graph.call_function(_packed, (copies[node],))
                for node in self._crossing[end]
            ]
            graph.output(leaving[0] if len(leaving) == 1 else tuple(leaving))
        return fx.GraphModule(self._module, graph)

    def _parameters(self, node: fx.Node) -> Sequence[Tensor]:
        if node.op == "call_module":
            return list(self._module.get_submodule(str(node.target)).parameters())
        targets = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
        fetched: Iterator[Any] = (
            functools.reduce(getattr, each.split("."), self._module) for each in targets
        )
        return [value for value in fetched if isinstance(value, nn.Parameter)]


class _SampledTrace(_Trace):
    """A trace with each operation's result on some samples, from which the cuts are chosen."""

    def __init__(self, module: fx.GraphModule, samples: Tensor) -> None:
        super().__init__(module)
        _, *nodes, _ = module.graph.nodes
        # Interpreter.run would make a progress bar, whose lock a killed worker leaks.
        interpreter = fx.Interpreter(module, garbage_collect_values=False)
        self._values = interpreter.env = {self._input: samples.clone()}
        self._sizes = Counter(path for node in self.operations for path in _enclosing(node))
        self._after_weights: set[fx.Node] = set()
        for node in nodes:
            self._values[node] = interpreter.run_node(node)
            if self._parameters(node) or not self._after_weights.isdisjoint(node.all_input_nodes):
                self._after_weights.add(node)

    def cuts(self) -> list[int]:
        layers = [
            position
            for position, node in enumerate(self.operations)
            if any(parameter.dim() > 1 for parameter in self._parameters(node))
        ]
        cuts = []
        for layer, following in itertools.pairwise(layers):
            if allowed := list(filter(self._allows_cut, range(following, layer, -1))):
                cuts.append(min(allowed, key=self._bytes))
        return cuts[:: len(cuts) // MAX_TRACED_BLOCKS + 1]

    def numbers(self, cuts: Sequence[int]) -> dict[str, bool]:
        return {
            node.name: isinstance(value, torch.Size)
            for cut in cuts
            for node in self._crossing[cut]
            if not isinstance(value := self._values[node], Tensor)
        }

    def _allows_cut(self, position: int) -> bool:
        nodes = self._crossing[position]
        values = [self._values[node] for node in nodes]
        if not all(isinstance(value, Tensor | int | float | torch.Size) for value in values):
            return False
        if any(map(self._shows_samples, nodes)):
            return False
        if any(node.target is getattr and node.args[1] == "data" for node in nodes):
            return False  # writes to a weight's `.data` would go to a copy instead
        before, after = map(_enclosing, self.operations[position - 1 : position + 1])
        inside_a_small_module = any(
            not issubclass(kind, _CONTAINERS) and 2 * self._sizes[path] <= len(self.operations)
            for path, kind in before.items()
            if path in after
        )
        tensors = sum(isinstance(value, Tensor) for value in values)
        return tensors == 1 or (tensors > 1 and not inside_a_small_module)

    def _shows_samples(self, node: fx.Node) -> bool:
        """Whether `node` gives the input, a view of it, or the input rescaled. A mask is not."""
        value, samples = self._values[node], self._values[self._input]
        if not isinstance(value, Tensor) or node in self._after_weights:
            return False
        if value.untyped_storage().data_ptr() == samples.untyped_storage().data_ptr():
            return True
        both_float = value.is_floating_point() and samples.is_floating_point()
        return both_float and value.numel() >= samples.numel()

    def _bytes(self, position: int) -> int:
        values = (self._values[node] for node in self._crossing[position])
        return sum(value.nbytes for value in values if isinstance(value, Tensor))


def _enclosing(node: fx.Node) -> dict[str, type]:
    """The modules whose `forward` ran this operation, by path, outermost first."""
    return dict(node.meta.get("nn_module_stack", {}).values())
