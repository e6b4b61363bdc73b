"""Named tensors as frames: their layout goes in the header, and their memory follows as it is."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from splitcore.errors import SplitbedError
from splitcore.wire.link import Link, MalformedFrame
from splitcore.wire.shaping import Carrier
from splitcore.wire.v1.tensors_pb2 import Header, TensorSpec

MAX_FRAME_BYTES = 16 * 2**30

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


def _layout(spec: TensorSpec) -> tuple[list[int], torch.dtype]:
    if spec.dtype not in _DTYPES:
        raise MalformedFrame(f"unknown dtype {spec.dtype!r:.40}")
    return spec.shape[:], _DTYPES[spec.dtype]


def _memory(tensor: Tensor) -> memoryview:
    """Its own memory if that is dense, and else a dense copy's."""
    if tensor.dtype == torch.bfloat16:  # which numpy lacks
        tensor = tensor.detach().view(torch.int16)
    return tensor.numpy(force=True).ravel().view("u1").data


async def send_tensors(
    link: Link,
    tensors: Mapping[str, Tensor],
    header: Header | None = None,
    shaper: Carrier | None = None,
) -> None:
    header = header or Header()
    header.tensors.extend(_spec(name, tensor) for name, tensor in tensors.items())
    await link.send(header, [_memory(tensor) for tensor in tensors.values()], shaper)


async def receive_tensors(link: Link, header: Header) -> tuple[dict[str, Tensor], float]:
    """The tensors of the frame that this header opened, and the wall seconds that they took."""
    layouts = [_layout(each) for each in header.tensors]
    size = sum(math.prod(n or 1 for n in shape) * dtype.itemsize for shape, dtype in layouts)
    if size > MAX_FRAME_BYTES:
        raise MalformedFrame(f"it states more than {MAX_FRAME_BYTES // 2**30} GiB")
    tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in layouts]
    wall_s = await link.receive_into([_memory(tensor) for tensor in tensors])
    return {
        each.name: tensor.requires_grad_() if each.requires_grad else tensor
        for each, tensor in zip(header.tensors, tensors, strict=True)
    }, wall_s
