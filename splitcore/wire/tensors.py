"""Named tensors as frames: shapes and dtypes go in the header, and the raw memory follows."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from splitcore.errors import SplitbedError
from splitcore.wire.framing import FrameStream, MalformedFrame
from splitcore.wire.shaping import Pacer
from splitcore.wire.v1.tensors_pb2 import Header, TensorSpec

MAX_FRAME_BYTES = 16 * 2**30
MAX_TENSORS = 2**16
MAX_DIMENSIONS = 32
MAX_NAME_LENGTH = 1024

_DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name)
    for names in (
        ("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        ("bool", "uint8", "int8", "int16", "int32", "int64"),
    )
    for name in names
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    if tensor.dtype not in _NAMES or tensor.layout != torch.strided:
        raise SplitbedError(f"a {tensor.layout} tensor of {tensor.dtype} cannot cross a link")
    return TensorSpec(
        name=name,
        dtype=_NAMES[tensor.dtype],
        shape=tensor.shape,
        requires_grad=tensor.requires_grad,
    )


def _layouts(specs: Sequence[TensorSpec]) -> dict[str, tuple[list[int], torch.dtype]]:
    """Shapes and dtypes by name. Raises ValueError unless they are within the limits."""
    if len(specs) > MAX_TENSORS:
        raise ValueError(f"it has more than {MAX_TENSORS:,} tensors")
    layouts, extent = {}, 0
    for spec in specs:
        name, dtype = spec.name, _DTYPES.get(spec.dtype)
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"a tensor's name has more than {MAX_NAME_LENGTH:,} characters")
        if name in layouts:
            raise ValueError(f"two tensors are named {name!r:.80}")
        if dtype is None:
            raise ValueError(f"unknown dtype {spec.dtype[:40]!r}")
        if len(spec.shape) > MAX_DIMENSIONS:
            raise ValueError(f"{name!r:.80} has more than {MAX_DIMENSIONS} dimensions")
        if spec.requires_grad and not (dtype.is_floating_point or dtype.is_complex):
            raise ValueError(f"{name!r:.80} is of {spec.dtype}, which has no gradient")
        layouts[name] = (shape := spec.shape[:]), dtype
        # An empty tensor has no bytes, but its other dimensions could still overflow its strides.
        extent += math.prod(n or 1 for n in shape) * dtype.itemsize
    if extent > MAX_FRAME_BYTES:
        raise ValueError(f"it states more than {MAX_FRAME_BYTES // 2**30} GiB")
    return layouts


def _memory(tensor: Tensor) -> memoryview:
    """The tensor's bytes: its own memory if it is contiguous, and otherwise a copy's."""
    if tensor.dtype == torch.bfloat16:  # which numpy lacks
        tensor = tensor.detach().view(torch.int16)
    return tensor.numpy(force=True).ravel().view("u1").data


async def send_tensors(
    link: FrameStream,
    tensors: Mapping[str, Tensor],
    header: Header | None = None,
    shaper: Pacer | None = None,
) -> None:
    header = header or Header()
    header.tensors.extend(_spec(name, tensor) for name, tensor in tensors.items())
    try:
        _layouts(header.tensors)
    except ValueError as problem:
        raise SplitbedError(f"a frame of tensors cannot cross a link: {problem}") from None
    await link.send(header, [_memory(tensor) for tensor in tensors.values()], shaper)


async def receive_tensors(link: FrameStream, header: Header) -> tuple[dict[str, Tensor], float]:
    """Receive the frame that `header` opened. Returns its tensors and its duration in wall
    seconds."""
    try:
        layouts = _layouts(header.tensors).values()
    except ValueError as problem:
        raise MalformedFrame(str(problem)) from None
    await link.expect(sum(math.prod(shape) * dtype.itemsize for shape, dtype in layouts))
    tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in layouts]
    wall_s = await link.receive_into([_memory(tensor) for tensor in tensors])
    if any(t.dtype == torch.bool and (t.view(torch.uint8) > 1).any() for t in tensors):
        raise MalformedFrame("it has a bool that is neither 0 nor 1")
    return {
        spec.name: tensor.requires_grad_() if spec.requires_grad else tensor
        for spec, tensor in zip(header.tensors, tensors, strict=True)
    }, wall_s
