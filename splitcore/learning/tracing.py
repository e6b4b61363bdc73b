"""Finding the blocks of an ordinary module, from one symbolic trace of its training pass.

Between each two weighted layers there is at most one cut, where the least crosses. So a
norm, an activation and a pool stay with the layer before them. A cut passes every tensor that is
still needed, as a tuple. It never falls inside a small module with a skip of its own, such as a
residual block, nor where the samples themselves would cross.
"""

import itertools
import operator
import pickle
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from splitcore.errors import SplitbedError, one_line
from splitcore.learning.conversion import HOW_TO_PASS_BLOCKS, buffers_restored

MAX_TRACED_BLOCKS = 64
_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict


class _OneInput(nn.Module):
    """Tracing would take a model's optional arguments for further inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, samples: Tensor) -> Any:
        return self.model(samples)


def cut_into_blocks(model: nn.Module, samples: Tensor) -> dict[str, nn.Module]:
    with buffers_restored(model):
        model(samples.clone())  # so that a mistake in the model is not blamed on tracing
        trace = _Trace(_traced(model), samples)
    bounds = [0, *trace.cuts(), len(trace.steps)]
    return {
        f"{number}-{trace.name(start, end)}": trace.block(start, end)
        for number, (start, end) in enumerate(itertools.pairwise(bounds), 1)
    }


def _random_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _traced(model: nn.Module) -> fx.GraphModule:
    tracer, root, before = fx.Tracer(), _OneInput(model), _random_states()
    tracer.proxy_buffer_attributes = True
    try:
        graph = tracer.trace(root)
    except Exception as error:
        reason = one_line(error)[:160]
    else:
        if _random_states() == before:
            graph.eliminate_dead_code(lambda node: node.op != "get_attr")
            return fx.GraphModule(root, graph)
        reason = "it makes a random draw that tracing would freeze"
    raise SplitbedError(f"model: it cannot be traced ({reason}), so {HOW_TO_PASS_BLOCKS}")


def _packed(value: Any) -> Tensor:
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _unpacked(tensor: Tensor, was_size: bool) -> Any:
    return torch.Size(tensor.tolist()) if was_size else tensor.item()


class _Trace:
    """A traced model's steps in order, and what each gave on some samples.

    Position p lies before step p. Parameters and buffers are no steps: a block fetches its own.
    """

    def __init__(self, module: fx.GraphModule, samples: Tensor) -> None:
        self._module = module
        self._input, *nodes, self._output = module.graph.nodes
        self.steps: list[fx.Node] = [node for node in nodes if node.op != "get_attr"]
        # Interpreter.run would make a progress bar, whose lock a killed worker leaks.
        interpreter = fx.Interpreter(module, garbage_collect_values=False)
        self._values = interpreter.env = {self._input: samples.clone()}
        with torch.no_grad():
            for node in nodes:
                self._values[node] = interpreter.run_node(node)

        place = {node: p for p, node in enumerate((self._input, *self.steps, self._output), -1)}
        self._crossing: list[list[fx.Node]] = [[] for _ in range(len(self.steps) + 1)]
        for node in self._input, *self.steps:
            for position in range(place[node], max(map(place.__getitem__, node.users), default=-1)):
                self._crossing[position + 1].append(node)
        self._sizes = Counter(path for node in self.steps for path in _enclosing(node))
        self._learnt: set[fx.Node] = set()
        for node in nodes:
            if self._parameters(node) or not self._learnt.isdisjoint(node.all_input_nodes):
                self._learnt.add(node)

    def cuts(self) -> list[int]:
        layers = [
            position
            for position, node in enumerate(self.steps)
            if any(parameter.dim() > 1 for parameter in self._parameters(node))
        ]
        cuts = []
        for layer, following in itertools.pairwise(layers):
            if allowed := list(filter(self._allows_cut, range(following, layer, -1))):
                cuts.append(min(allowed, key=self._bytes))
        return cuts[:: len(cuts) // MAX_TRACED_BLOCKS + 1]

    def name(self, start: int, end: int) -> str:
        """The module that holds a block's weighted layers."""
        weighted = [node for node in self.steps[start:end] if self._parameters(node)]
        heavy = [n for n in weighted if any(p.dim() > 1 for p in self._parameters(n))]
        paths = [list(_enclosing(node)) for node in heavy or weighted]
        shared = [path for path in paths[0] if all(path in each for each in paths)] if paths else []
        return (shared or ["model"])[-1].removeprefix("model.")

    def block(self, start: int, end: int) -> nn.Module:
        graph, entering = fx.Graph(), self._crossing[start] if start else [self._input]
        value, copies = graph.placeholder("value"), {}
        for index, node in enumerate(entering):
            copies[node] = value
            if len(entering) > 1:
                copies[node] = graph.call_function(operator.getitem, (value, index))
            if not isinstance(was := self._values[node], Tensor):
                arguments = copies[node], isinstance(was, torch.Size)
                copies[node] = graph.call_function(_unpacked, arguments)

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for node in self.steps[start:end]:
            copy_of(node)
        if end == len(self.steps):
            copy_of(self._output)
        else:
            leaving = [
                copies[node]
                if isinstance(self._values[node], Tensor)
                else graph.call_function(_packed, (copies[node],))
                for node in self._crossing[end]
            ]
            graph.output(leaving[0] if len(leaving) == 1 else tuple(leaving))
        return fx.GraphModule(self._module, graph)

    def _parameters(self, node: fx.Node) -> Sequence[Tensor]:
        if node.op == "call_module":
            return list(self._module.get_submodule(str(node.target)).parameters())
        fetched = (self._values[each] for each in node.all_input_nodes if each.op == "get_attr")
        return [value for value in fetched if isinstance(value, nn.Parameter)]

    def _allows_cut(self, position: int) -> bool:
        nodes = self._crossing[position]
        values = [self._values[node] for node in nodes]
        if not all(isinstance(value, Tensor | int | float | torch.Size) for value in values):
            return False
        if any(map(self._shows_samples, nodes)):
            return False
        before, after = map(_enclosing, self.steps[position - 1 : position + 1])
        inside_a_small_module = any(
            not issubclass(kind, _CONTAINERS) and 2 * self._sizes[path] <= len(self.steps)
            for path, kind in before.items()
            if path in after
        )
        tensors = sum(isinstance(value, Tensor) for value in values)
        return tensors == 1 or (tensors > 1 and not inside_a_small_module)

    def _shows_samples(self, node: fx.Node) -> bool:
        """Whether this is the input, a view of it, or its pixels merely rescaled. A mask is not."""
        value, samples = self._values[node], self._values[self._input]
        if not isinstance(value, Tensor) or node in self._learnt:
            return False
        if value.untyped_storage().data_ptr() == samples.untyped_storage().data_ptr():
            return True
        both_float = value.is_floating_point() and samples.is_floating_point()
        return both_float and value.numel() >= samples.numel()

    def _bytes(self, position: int) -> int:
        values = (self._values[node] for node in self._crossing[position])
        return sum(value.nbytes for value in values if isinstance(value, Tensor))


def _enclosing(node: fx.Node) -> dict[str, type]:
    """The modules whose `forward` this step was in, outermost first."""
    return dict(node.meta.get("nn_module_stack", {}).values())
