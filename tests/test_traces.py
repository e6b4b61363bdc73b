import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.trace_files import read_trace
from splitcore.courses import Course, Trace
from splitcore.errors import SplitbedError
from splitcore.surroundings import TraceFile

TABLE = {"unit": "Mbit/s"}
NAMED = TABLE | {"time": "t", "rate": "r"}


def read(text, **keys):
    return read_trace(TraceFile(trace="f", **keys), text.encode())


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=6).filter(
        lambda spells: any(rate for _, rate in spells)
    ),
    st.integers(0, 60),
    st.integers(1, 200),
)
def test_a_transfer_ends_when_counting_bits_second_by_second_says(spells, start_s, bits):
    trace = Trace("", *zip(*spells, strict=True))
    by_second = [rate for seconds, rate in spells for _ in range(seconds)]
    now, left = start_s, bits
    while left > (rate := by_second[now % len(by_second)]):
        now, left = now + 1, left - rate
    expected = now + left / rate - start_s
    assert Course(0, trace).seconds(start_s, bits / trace.mean_bps) == pytest.approx(expected)


def test_the_rate_so_far_knows_nothing_of_the_future_and_is_never_zero():
    falling, rising = (Trace("", [10, 5, 10], [8, 0, last]) for last in (1, 99))
    for at_s in 0, 0.3, 10, 12, 15:
        seen = [trace.so_far(at_s) * trace.mean_bps for trace in (falling, rising)]
        assert seen == pytest.approx([8 / max(at_s - 9, 1)] * 2)


def test_a_mahimahi_line_is_a_packet_in_that_millisecond():
    assert read("1\n").mean_bps == pytest.approx(12e6)
    trace = read("0\n2\n2\n10\n")
    packet_s = 12_000 / trace.mean_bps
    ends = [Course(0, trace).seconds(0, count * packet_s) for count in (2, 4, 6)]
    assert ends == pytest.approx([0.002, 0.010, 0.012])


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("0\t2\n1\t4\n3\t6\n", TABLE),
        ("0  2\n1  4\n3  6", TABLE),
        ("0,0\t2,0\n1,0\t4,000\n3,0\t6\n", TABLE),
        ("sep=;\nA drive, by bus;\n\nr;t\n2;0\n4;1\n6;3\n", NAMED),
        ("\ufefftime;rate\r\n100;2\r\n101;4\r\n103;6\r\n;\r\n", TABLE),
        (
            '# log\nx,R,t\na,250,0\n"b,c",500,1000\nd,-,2000\ne,750,3000\n',
            NAMED | {"unit": "kB/s", "time_unit": "ms"},
        ),
        ("t,r\n9:00:59,1\n9:00:59,3\n9:01:00,4\n9:01:02,6\n", NAMED | {"time_format": "%H:%M:%S"}),
    ],
)
def test_tables_of_the_same_rates_read_alike(text, keys):
    trace = read(text, **keys)
    assert (trace.lengths_s, trace.rates_bps) == ([1, 2, 1.5], [2e6, 4e6, 6e6])


@pytest.mark.parametrize(
    ("text", "keys", "complaint"),
    [
        ("0\t2\n1\t4\n", {}, "for a table, name its columns and unit"),
        ("5\n4\n", {}, "line 2 is earlier"),
        ("", {}, "it is empty"),
        ("0,0\n1,0\n", TABLE, "zero throughout"),
        ("t;r\n0;1,500\n1;2\n", NAMED, "line 2: '1,500' is not clear"),
        ("t;r\n0;1,5\n1;1.400\n", NAMED, "line 2: '1,5' is not clear"),
        ("A drive\n0,1\n1,2\n", TABLE, "line 1 has no column 2; start a line with '# '"),
        ("t,r\n0,1,5\n1,2\n", NAMED, "line 2 has 3 columns, not 2"),
        ("t,r\n0,-1\n1,2\n", NAMED, "'-1' is not a rate"),
        ("t,r\n9:00,1\n9:01,2\n", NAMED, "set time_format"),
        ("t,rr\n0,1\n1,2\n", NAMED, "did you mean 'rr'"),
    ],
)
def test_a_bad_trace_is_refused_at_its_line(text, keys, complaint):
    with pytest.raises(SplitbedError, match=complaint):
        read(text, **keys)


IRISH = {
    "time": "Timestamp",
    "rate": "DL_bitrate",
    "unit": "kbit/s",
    "time_format": "%Y.%m.%d_%H.%M.%S",
}


@pytest.mark.parametrize(
    ("name", "keys", "seconds", "mbit_per_s"),
    [
        ("mahimahi/ATT-LTE-driving-2016.up", {}, 120, 1.91),
        ("mahimahi/Verizon-LTE-short.down", {}, 140, 5.03),
        ("hsdpa/norway_bus_1", TABLE, 155, None),
        ("irish5g/B_2020.02.14_13.21.26.csv", IRISH, 18 * 60, None),
    ],
)
def test_a_real_trace_drives_a_run(datasets, simulate, name, keys, seconds, mbit_per_s):
    setting = {"trace": str(datasets / "traces" / name), "stagger": True, **keys}
    trace = read_trace(TraceFile(**setting), (datasets / "traces" / name).read_bytes())
    assert trace.period_s == pytest.approx(seconds, rel=0.03)
    assert trace.mean_bps / 1e6 == pytest.approx(mbit_per_s or trace.mean_bps / 1e6, abs=0.01)
    run = simulate(rounds=50, devices={"count": 2, "uplink": setting}, planner="fixed")
    assert np.std([device["up_s"] for device in run.device_rounds]) > 0
    assert (run.path / "code" / name.partition("/")[2]).exists()
