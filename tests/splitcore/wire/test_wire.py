import asyncio
import math
from collections import deque
from contextlib import suppress

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from splitcore.errors import SplitbedError
from splitcore.wire import framing
from splitcore.wire.framing import FrameStream, MalformedFrame, decode, encode
from splitcore.wire.rpc import ConnectionLost
from splitcore.wire.shaping import Paced
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.tensors_pb2 import Chunk, Header, TensorSpec

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool]


class LoopbackStream(deque):
    """A stream whose far end is itself."""

    async def write(self, message):
        self.append(message)

    async def read(self):
        if not self:
            raise ConnectionLost("the stream ended")
        return self.popleft()


async def receive(stream):
    link = FrameStream(stream)
    return (await receive_tensors(link, await link.receive_header()))[0]


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 5), max_size=4))
    values = torch.randn(shape, generator=torch.Generator().manual_seed(draw(st.integers(0, 99))))
    tensor = (values * 3).to(draw(st.sampled_from(DTYPES)))
    tensor = tensor.permute(draw(st.permutations(range(len(shape)))))
    if shape and draw(st.booleans()):
        tensor = tensor[::2]
    if draw(st.booleans()):
        tensor = tensor.expand(3, *tensor.shape)
    return tensor.requires_grad_(tensor.is_floating_point() and draw(st.booleans()))


@given(
    st.dictionaries(st.text(max_size=5), tensors(), max_size=4), st.integers(1, 99), st.booleans()
)
def test_any_tensors_survive_any_chunking(sent, chunk_bytes, shaped):
    stream = LoopbackStream()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "CHUNK_BYTES", chunk_bytes)
        asyncio.run(send_tensors(FrameStream(stream), sent, shaper=Paced() if shaped else None))
    arrived = asyncio.run(receive(stream))
    assert not stream
    torch.testing.assert_close(arrived, sent, atol=0, rtol=0)
    assert [t.requires_grad for t in arrived.values()] == [t.requires_grad for t in sent.values()]


@given(st.integers(1, 2**60), st.binary(min_size=1, max_size=300), st.integers(0, 2**63))
def test_a_message_is_the_chunk_that_protobuf_would_write(phase, data, after_ns):
    header = Header(phase=phase)
    message = Chunk(header=header, data=data, sent_after_ns=after_ns).SerializeToString()
    assert encode(header, [memoryview(data)], after_ns) == message
    assert decode(message) == (header, data, after_ns / 1e9)


def test_a_receiver_that_comes_late_does_not_shorten_a_shaped_transfer():
    async def read_afterwards():
        link = FrameStream(LoopbackStream())
        await send_tensors(link, {"x": torch.zeros(25)}, shaper=Paced(bytes_per_s=1000))
        return (await receive_tensors(link, await link.receive_header()))[1]

    assert asyncio.run(read_afterwards()) >= 0.1


@given(st.binary(max_size=40), st.sampled_from([b"", b"\x0a", b"\x12", b"\x18", b"\x0a\x04"]))
def test_noise_is_refused_or_read_as_protobuf_reads_it(noise, opening):
    with suppress(MalformedFrame):
        header, data, after_s = decode(opening + noise)
        chunk = Chunk.FromString(opening + noise)
        assert (header or Header(), data) == (chunk.header, chunk.data)
        assert after_s == chunk.sent_after_ns / 1e9


def frame(*specs, data=b"1234"):
    header = Header(tensors=[TensorSpec(**{"dtype": "float32"} | spec) for spec in specs])
    return encode(header, [memoryview(data)])


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        (lambda: frame({"shape": [2**40, 2**40]}), "more than 16 GiB"),
        (lambda: frame({"shape": [0, 2**63, 2**63]}), "more than 16 GiB"),
        (lambda: frame(*({"name": n, "shape": [2**31]} for n in "abc")), "more than 16 GiB"),
        (lambda: frame({"dtype": "object"}), "unknown dtype"),
        (lambda: frame({"shape": [1] * 33}), "more than 32 dimensions"),
        (lambda: frame({"name": "x" * 1025}), "more than 1,024 characters"),
        (lambda: frame({"name": "x"}, {"name": "x"}), "two tensors are named 'x'"),
        (lambda: frame(*({"name": str(n)} for n in range(65_537))), "more than 65,536 tensors"),
        (lambda: frame({"dtype": "int32", "requires_grad": True}), "has no gradient"),
        (lambda: frame({"dtype": "bool", "shape": [4]}), "neither 0 nor 1"),
        (lambda: frame({"shape": [9]}), "fewer bytes"),
        (lambda: frame({"dtype": "uint8"}), "more bytes"),
        (lambda: frame({"name": "x" * 2**24}), "header is over 16 MiB"),
        (lambda: frame({"shape": [2**21]}, data=bytes(2**23)), "chunk of over 4 MiB"),
    ],
)
def test_a_frame_that_lies_or_is_over_a_limit_is_refused(message, complaint):
    with pytest.raises(MalformedFrame, match=complaint):
        asyncio.run(receive(LoopbackStream([message(), encode(Header(), [])])))


def test_sending_an_oversized_frame_raises_and_sends_nothing():
    stream, huge = LoopbackStream(), torch.zeros(1).expand(2**33)
    with pytest.raises(SplitbedError, match="cannot cross a link: it states more than 16 GiB"):
        asyncio.run(send_tensors(FrameStream(stream), {"x": huge}))
    assert not stream


def test_a_frame_over_the_preallocation_limit_arrives_whole():
    stream, sent = LoopbackStream(), {"x": torch.arange(framing.TRUSTED_BYTES // 8 + 5)}
    asyncio.run(send_tensors(FrameStream(stream), sent))
    assert torch.equal(asyncio.run(receive(stream))["x"], sent["x"])


def assert_refused_or_read_faithfully(messages):
    """What is accepted is what protobuf's own parser finds in the messages that were read."""
    stream = LoopbackStream(messages)
    with suppress(ConnectionLost):
        arrived = asyncio.run(receive(stream))
        chunks = [Chunk.FromString(each) for each in messages[: len(messages) - len(stream)]]
        stated = [(s.name, f"torch.{s.dtype}", tuple(s.shape)) for s in chunks[0].header.tensors]
        assert [(name, str(t.dtype), t.shape) for name, t in arrived.items()] == stated
        memory = (t.detach().flatten().view(torch.uint8).tolist() for t in arrived.values())
        assert b"".join(map(bytes, memory)) == b"".join(chunk.data for chunk in chunks)


@settings(max_examples=300)
@given(st.dictionaries(st.text(max_size=2), tensors(), min_size=1, max_size=2), st.data())
def test_a_damaged_frame_is_refused_or_read_faithfully(sent, data):
    stream = LoopbackStream()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "CHUNK_BYTES", 200)
        asyncio.run(send_tensors(FrameStream(stream), sent))
    messages = list(stream)
    for _ in range(data.draw(st.integers(1, 3))):
        index = data.draw(st.integers(0, len(messages) - 1))
        old, at = messages[index], data.draw(st.integers(0, 60))
        damaged = (
            old[:at] + data.draw(st.binary(max_size=3)) + old[at + data.draw(st.integers(0, 3)) :]
        )
        messages[index : index + 1] = data.draw(
            st.sampled_from([[damaged], [damaged], [old[:at]], [old, old], [b"", old]])
        )
    assert_refused_or_read_faithfully(messages)


@settings(max_examples=300)
@given(
    st.lists(
        st.builds(
            TensorSpec,
            name=st.text("ab", max_size=3),
            dtype=st.sampled_from(["float32", "bfloat16", "complex64", "int8", "bool", "qint8"]),
            shape=st.lists(st.integers(0, 3) | st.sampled_from([2**31, 2**64 - 1]), max_size=3),
            requires_grad=st.booleans(),
        ),
        max_size=3,
    ),
    st.sampled_from([0, 0, -1, 1]),
)
def test_any_header_is_refused_or_read_faithfully(specs, error):
    size = sum(math.prod(s.shape) * getattr(torch, s.dtype).itemsize for s in specs) + error
    data = memoryview(b"\1" * min(max(size, 0), 1000))
    assert_refused_or_read_faithfully([encode(Header(tensors=specs), [data])])
