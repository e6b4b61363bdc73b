import asyncio
from collections import deque
from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitcore.wire import link as links
from splitcore.wire.link import Link, MalformedFrame, decode, encode
from splitcore.wire.shaping import Paced
from splitcore.wire.tensors import receive_tensors, send_tensors
from splitcore.wire.v1.tensors_pb2 import Chunk, Header, TensorSpec

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.bool]


class Loop(deque):
    """A stream whose far end is itself."""

    async def write(self, message):
        self.append(message)

    async def read(self):
        return self.popleft()


async def receive(stream):
    link = Link(stream)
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
    stream = Loop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(links, "CHUNK_BYTES", chunk_bytes)
        asyncio.run(send_tensors(Link(stream), sent, shaper=Paced() if shaped else None))
    arrived = asyncio.run(receive(stream))
    assert not stream
    torch.testing.assert_close(arrived, sent, atol=0, rtol=0)
    assert [t.requires_grad for t in arrived.values()] == [t.requires_grad for t in sent.values()]


@given(st.integers(1, 2**60), st.binary(min_size=1, max_size=300))
def test_a_message_is_the_chunk_that_protobuf_would_write(phase, data):
    header = Header(phase=phase)
    message = Chunk(header=header, data=data).SerializeToString()
    assert encode(header, [memoryview(data)]) == message
    assert decode(message) == (header, data)


@given(st.binary(max_size=40), st.sampled_from([b"", b"\x0a", b"\x12", b"\x0a\x04"]))
def test_noise_is_refused_or_read_as_protobuf_reads_it(noise, opening):
    with suppress(MalformedFrame):
        header, data = decode(opening + noise)
        chunk = Chunk.FromString(opening + noise)
        assert (header or Header(), data) == (chunk.header, chunk.data)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (TensorSpec(dtype="float32", shape=[2**40, 2**40]), "more than 16 GiB"),
        (TensorSpec(dtype="object", shape=[1]), "unknown dtype"),
        (TensorSpec(dtype="float32", shape=[9]), "fewer bytes"),
    ],
)
def test_a_header_that_lies_is_refused(spec, complaint):
    stream = Loop([encode(Header(tensors=[spec]), [memoryview(b"1234")]), encode(Header(), [])])
    with pytest.raises(MalformedFrame, match=complaint):
        asyncio.run(receive(stream))
