"""Codecs by themselves, and on the links of a run."""

import runpy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from harness import NETS, PLANNERS, ROOT
from splitbed.scenarios.load import validated
from splitcore.codecs.apply import CodecSet
from splitcore.data.datasets import digits
from splitcore.errors import SplitbedError
from splitcore.seeds import batch_rows
from splitcore.usercode import UserFiles

BITS = {"fp16": 16, "bf16": 16, "int8": 8.25, "int4": 4.25, "topk": 2.6}
TRANSFERS = "send_activations", "return_activations", "send_gradients", "return_gradients"


def codec_set(codec):
    return CodecSet(validated({"codec": codec}, [], "test"), UserFiles({}))


def round_trip(codec, tensors):
    return (codecs := codec_set(codec)).decode("gradients", codecs.encode("gradients", tensors))


@pytest.mark.parametrize(
    ("codec", "error"), {"fp16": 2**-11, "bf16": 2**-8, "int8": 2 / 255, "int4": 2 / 15}.items()
)
@given(
    shape=st.lists(st.integers(0, 19), max_size=3),
    power=st.integers(-25, 25),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_the_error_is_bounded_at_any_shape_and_scale(codec, error, shape, power, dtype):
    sent = torch.randn(shape, dtype=dtype, generator=torch.manual_seed(power + 25)) * 10.0**power
    decoded = round_trip(codec, {"": sent.requires_grad_()})[""]
    assert (decoded.shape, decoded.dtype, decoded.requires_grad) == (sent.shape, dtype, True)
    assert not sent.numel() or (decoded - sent).abs().max() <= 1.01 * error * sent.abs().max()


def test_rounding_is_unbiased_and_keeps_the_zeros_of_a_relu():
    sent = torch.randn(512, generator=torch.manual_seed(0)).relu()
    decoded = torch.stack([round_trip("int4", {"": sent})[""] for _ in range(400)])
    assert (decoded.mean(0) - sent).abs().max() < 0.03 < (decoded[0] - sent).abs().max()
    assert not decoded[:, sent == 0].any()


@pytest.mark.parametrize(("codec", "levels"), [("int8", 256), ("int4", 16)])
def test_values_on_the_quantisation_levels_are_restored_exactly(codec, levels):
    sent = torch.arange(256.0) % levels - 3
    assert round_trip(codec, {"": sent})[""].equal(sent)


def test_fp32_is_lossless_and_has_no_coding_cost():
    assert codec_set("fp32").codec_costs() == {}


@pytest.mark.parametrize("keep", [0.01, 0.25, 1])
def test_topk_keeps_the_largest(keep):
    sent = (torch.randperm(200, generator=torch.manual_seed(0)) - 99.5).view(10, 20)
    decoded = round_trip({"name": "topk", "keep": keep}, {"": sent})[""]
    assert decoded.equal(sent * (sent.abs() > 100 * (1 - keep)))


def test_labels_masks_and_infinities_cross_untouched():
    exact = {
        "1": torch.tensor([0, -torch.inf, 0.123]),
        "labels": torch.rand(9),
        "2": torch.arange(7),
    }
    decoded = round_trip("int4", {"0": torch.rand(9)} | exact)
    assert list(decoded) == ["0", *exact]
    assert all(decoded[name].equal(tensor) for name, tensor in exact.items())


def test_with_feedback_nothing_of_an_update_is_lost_for_good():
    codecs, change, old = codec_set("topk"), torch.linspace(0.5, 1, 50), {"w": torch.zeros(50)}
    residuals, total = {}, 0
    for _ in range(200):
        coded, residuals = codecs.encode_update({"w": change}, old, {"w"}, residuals)
        total += codecs.decode_update(coded, old, {"w"})["w"]
    torch.testing.assert_close(total / 200, change, atol=0.06, rtol=0)


@pytest.mark.parametrize("codec", BITS)
def test_every_transfer_shrinks_and_coding_is_measured_and_charged(live, simulate, codec):
    same = {"rounds": 2, "planner": {"name": "fixed", "cuts": [1, 3]}}
    coded, exact = live(codec=codec, **same), simulate(**same)
    device, sizes = coded.device_rounds[0], {s["name"]: s for s in exact.device_rounds[0]["steps"]}
    for step in device["steps"]:
        if step["name"] in (*TRANSFERS, "push_weights"):
            expected = sizes[step["name"]]["bytes"] * BITS[codec] / 32
            assert step["bytes"] == pytest.approx(expected, rel=0.01)
    coding = [step for step in device["steps"] if "leg" in step]
    assert len(coding) == 10
    assert all(step["cpu_s"] > 0 for step in coding)
    assert device["latency_s"] == pytest.approx(sum(s["duration_s"] for s in device["steps"]))


class Rounded(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, tensor: tensor.bfloat16().float())


def test_a_coded_run_is_plain_pytorch_with_rounding_at_the_cuts(local):
    small = runpy.run_path(NETS)["small"]

    alone = {"model": f"{NETS}:small", "devices": {"count": 1}, "edges": {"count": 1}}
    run = local(**alone, rounds=3, codec="bf16", planner={"name": "fixed", "cuts": [1, 3]})
    torch.manual_seed(0)
    model, data = small(), digits.load().train
    for number in 1, 2, 3:
        x, y = map(torch.from_numpy, data.batch(batch_rows(0, 0, number, 0, len(data), 32)))
        scores = model[3:](Rounded.apply(model[1:3](Rounded.apply(model[0](x)))))
        model.zero_grad()
        functional.cross_entropy(scores, y).backward()
        for index, block in enumerate(model):
            for weight in block.parameters():
                change = weight.data.add(weight.grad, alpha=-0.1) - weight.data
                weight.data += change if index in (1, 2) else change.bfloat16().float()
    torch.testing.assert_close(run.model(), dict(model.state_dict()), atol=2e-5, rtol=0)


@pytest.mark.parametrize("scheme", ["sl", "u-psl", "sd-hfsl"])
def test_a_coded_run_repeats_to_the_bit_on_either_clock(live, scheme):
    one, other = (
        live(
            scheme=scheme,
            clock=clock,
            rounds=3,
            model=f"{NETS}:awkward",
            planner=f"{PLANNERS}:Restless",
            codec={"name": "int8", "updates": "topk"},
            train={"momentum": 0.5, "micro_batches": 2, "local_steps": 2, "eval_every": 0},
            emulation={"time_scale": 0.2, "charge_weights": clock == "virtual"},
        )
        for clock in ("virtual", "realtime")
    )
    torch.testing.assert_close(one.model(), other.model(), atol=0, rtol=0)


def test_a_users_codec_plugs_in_and_its_size_is_found_by_trying_it(live, simulate):
    mine = {"scheme": "fl", "codec": {"updates": f"{ROOT}/examples/own_codec/signs.py:Signs"}}
    real, arithmetic = (run(rounds=2, **mine).device_rounds[0] for run in (live, simulate))
    assert real["up_bytes"] == pytest.approx(real["down_bytes"] / 32, rel=0.01)
    assert arithmetic["up_bytes"] == pytest.approx(real["up_bytes"], rel=0.01)


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        ("int9", "unknown codec 'int9'; use "),
        ({"name": "topk", "keep": 2}, "codec.keep: input should be less than or equal to 1"),
        ("bad.py:Flat", r"decode must return a tensor of shape \(16, 16, 16, 16\)"),
    ],
)
def test_a_bad_codec_is_refused_before_the_run(simulate, tmp_path, codec, message):
    methods = "    def encode(self, t): return [t]\n    def decode(self, p, s): return p[0][0]\n"
    (tmp_path / "bad.py").write_text(f"class Flat:\n{methods}")
    with pytest.raises(SplitbedError, match=message):
        simulate(codec=codec)
