"""Symbolic tracing that preserves all of the behaviour of the user's model.

`torch.fx` records only the tensor operations of one forward pass. A submodule that does anything
else is left opaque: the trace calls it unchanged. The model's own `forward` cannot be opaque, so
its activation checkpoints, custom gradients, tensor hooks and assignments to `.data` become graph
nodes.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType
from typing import Any
lazy from unittest import mock

import torch
import torch.utils.checkpoint
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from splitcore.errors import SplitbedError, one_line
from splitcore.learning.compute_device import generator_states
from splitcore.learning.cutting.equivalence import HOW_TO_PASS_BLOCKS
from splitcore.learning.state.module_state import has_extra_state, has_hooks, restored

_WRAPPING_FILES = {
    inspect.getfile(torch.utils.checkpoint): "checkpoint",
    inspect.getfile(torch.autograd.function): "autograd.Function",
}
_TENSOR_FIELDS = "data", "grad", "requires_grad"


def trace(model: nn.Module, opaque: Collection[str]) -> tuple[fx.GraphModule, list[str]]:
    """Return the trace and the paths of its opaque submodules: `opaque`, plus any others needed."""
    paths = {module: path for path, module in model.named_modules() if path}
    leaves = {
        m for m, path in paths.items() if path in opaque or has_hooks(m) or has_extra_state(m)
    }
    while True:
        tracer = _Tracer(model, leaves)
        try:
            with restored(model, tensors=False):
                return tracer.module(), sorted(paths[leaf] for leaf in leaves)
        except Exception as error:
            culprit = next((each for each in tracer.failed_in if each in paths), None)
            if culprit is None or culprit in leaves:
                raise SplitbedError(
                    f"model: cannot be traced ({one_line(error)[:160]}), so {HOW_TO_PASS_BLOCKS}"
                ) from None
            leaves.add(culprit)


class _OneInput(nn.Module):
    """Hides a model's optional arguments, which tracing would treat as further inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, samples: Tensor) -> Any:
        return self.model.forward(samples)  # `with_model_hooks` runs the model's own hooks


class _Call(nn.Module):
    """A function as an opaque module, which holds the modules that the function uses."""

    def __init__(self, function: Callable[..., Any], used: Collection[nn.Module] = ()) -> None:
        super().__init__()
        self.function, self.used = function, nn.ModuleList(used)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _method_without_grad(name: str, target: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.no_grad():
        return getattr(target, name)(*args, **kwargs)


def _set_field(tensor: Tensor, name: str, value: Any) -> None:
    setattr(tensor, name, value)


class _RealWeightGuard(TorchFunctionMode):
    """Rejects use of a weight that is not a proxy, such as one from `parameters()` or a list.

    Tracing would freeze the result as a constant.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._weights = set(map(id, (*model.parameters(), *model.buffers())))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        flat = [*(each if isinstance(each, list | tuple) else [each]) for each in args]
        real = not any(isinstance(each, fx.Proxy) for each in flat)
        uses = real and not self._weights.isdisjoint(map(id, flat))
        uses = uses and not (name.startswith("new") or name.endswith("_like"))
        writes = name in ("__set__", "__setitem__") or (name[-1:] == "_" and name[:1] != "_")
        if not (uses and writes):
            result = func(*args, **kwargs or {})
            if not (uses and isinstance(result, Tensor)):
                return result
        raise ValueError("it uses a weight in a way that tracing would drop")


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self, model: nn.Module, leaves: Collection[nn.Module]) -> None:
        super().__init__()
        self.failed_in: list[nn.Module] = []
        """The modules that an error passed through, innermost first."""
        self._root, self._leaves, self._depth = _OneInput(model), leaves, 0
        self._generator_states = generator_states()

    def module(self) -> fx.GraphModule:
        with self._patches(), _RealWeightGuard(self._root):
            graph = self.trace(self._root)
        self._check_no_draw()
        graph.eliminate_dead_code(lambda node: node.op != "get_attr")
        return fx.GraphModule(self._root, graph)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        opaque = m in self._leaves or isinstance(m, _Call)
        return opaque or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        self._check_no_draw()
        if self.is_leaf_module(m, ""):
            return super().call_module(m, forward, args, kwargs)
        self._depth += 1
        try:
            result = super().call_module(m, forward, args, kwargs)
            self._check_no_draw()
        except Exception:
            self.failed_in.append(m)
            raise
        finally:
            self._depth -= 1
        return result

    def create_node(self, kind: str, target: Any, args: Any, *rest: Any, **more: Any) -> fx.Node:
        if wrapper := _enclosing_wrapper():
            raise ValueError(f"tracing would drop its {wrapper}")
        if self._depth and (not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu")):
            raise ValueError("tracing would drop its no_grad or autocast")
        if kind == "call_method" and not torch.is_grad_enabled():
            kind, target, args = "call_function", _method_without_grad, (target, *args)
        return super().create_node(kind, target, args, *rest, **more)

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, FunctionType | MethodType | functools.partial):
            self._require_top_level()
            return self.create_node("get_attr", self._add_call(_Call(a)), (), {})
        return super().create_arg(a)

    def _check_no_draw(self) -> None:
        if generator_states() != self._generator_states:
            raise ValueError("it makes a random draw that tracing would freeze")

    def _require_top_level(self) -> None:
        if self._depth:
            raise ValueError("a submodule that does this is left opaque")

    def _add_call(self, call: _Call) -> str:
        function = call.function.args[0] if call.used else call.function  # type: ignore[attr-defined]
        for cell in getattr(function, "__closure__", None) or ():
            if isinstance(cell.cell_contents, fx.Proxy):
                raise ValueError("a hook or a checkpointed function uses a tensor from outside it")
        self._root.add_module(name := f"call{len(self._root._modules)}", call)
        assert self.submodule_paths is not None
        self.submodule_paths[call] = name
        return name

    def _opaque_call(self, call: _Call, args: Any, kwargs: Any) -> Any:
        self._require_top_level()
        self._add_call(call)
        return call(*args, **kwargs)

    def _modules_used(self, function: Any, args: Any) -> list[nn.Module]:
        """The modules that `function` calls, found by tracing it and erasing the new nodes."""
        if isinstance(function, nn.Module):
            return [function]
        count = len(self.graph.nodes)
        function(*args)
        nodes = list(self.graph.nodes)[count:]
        if any(node.op == "get_attr" for node in nodes):
            raise ValueError("it checkpoints a function that uses weights outside of a submodule")
        used = [self._root.get_submodule(n.target) for n in nodes if n.op == "call_module"]
        for node in reversed(nodes):
            self.graph.erase_node(node)
        return used

    @contextmanager
    def _patches(self) -> Iterator[None]:
        checkpoint, apply = (
            torch.utils.checkpoint.checkpoint,
            vars(torch.autograd.Function)["apply"],
        )

        def checkpointed(function: Any, *args: Any, **kwargs: Any) -> Any:
            self._require_top_level()
            call = _Call(
                functools.partial(checkpoint, function), self._modules_used(function, args)
            )
            return self._opaque_call(call, args, kwargs)

        def applied(kind: type, *args: Any, **kwargs: Any) -> Any:
            return self._opaque_call(_Call(apply.__get__(None, kind)), args, kwargs)

        def assigned(proxy: fx.Proxy, name: str, value: Any) -> None:
            if name not in _TENSOR_FIELDS:
                return object.__setattr__(proxy, name, value)
            self._require_top_level()
            self.create_proxy("call_function", _set_field, (proxy, name, value), {})
            return None

        own = getattr(inspect.unwrap(self._root.model.forward), "__globals__", {})
        with ExitStack() as stack:
            for names in own, vars(torch.utils.checkpoint):
                for name in [name for name, value in names.items() if value is checkpoint]:
                    stack.callback(names.__setitem__, name, checkpoint)
                    names[name] = checkpointed
            function = torch.autograd.Function
            stack.enter_context(mock.patch.object(function, "apply", classmethod(applied)))
            stack.enter_context(mock.patch.object(fx.Proxy, "__setattr__", assigned))
            yield


def _enclosing_wrapper() -> str | None:
    """The name of the activation checkpoint or custom gradient on the call stack, if any."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not _Tracer.module.__code__:
        if wrapper := _WRAPPING_FILES.get(frame.f_code.co_filename):
            return wrapper
        frame = frame.f_back
    return None
