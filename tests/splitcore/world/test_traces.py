import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.run.trace_files import read_trace
from splitcore.config.world import TraceFile
from splitcore.errors import SplitbedError
from splitcore.world.links import BandwidthTrace, LinkDynamics

TABLE = {"unit": "Mbit/s"}
NAMED = TABLE | {"time": "t", "rate": "r"}


def read(text, **keys):
    return read_trace(TraceFile(trace="f", **keys), text.encode())


@given(
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=6).filter(
        lambda segments: any(rate for _, rate in segments)
    ),
    st.integers(0, 60),
    st.integers(1, 200),
)
def test_a_transfer_ends_when_counting_bits_second_by_second_says(segments, start_s, bits):
    trace = BandwidthTrace("", *zip(*segments, strict=True))
    by_second = [rate for seconds, rate in segments for _ in range(seconds)]
    now, left = start_s, bits
    while left > (rate := by_second[now % len(by_second)]):
        now, left = now + 1, left - rate
    expected = now + left / rate - start_s
    assert LinkDynamics(0, trace).seconds(start_s, bits / trace.mean_bps) == pytest.approx(expected)


def test_the_recent_rate_ignores_the_future_and_is_never_zero():
    falling, rising = (BandwidthTrace("", [10, 5, 10], [8, 0, last]) for last in (1, 99))
    for at_s in 0, 0.3, 10, 12, 15:
        seen = [trace.recent_rate_ratio(at_s) * trace.mean_bps for trace in (falling, rising)]
        assert seen == pytest.approx([8 / max(at_s - 9, 1)] * 2)


def test_a_mahimahi_line_is_a_packet_in_that_millisecond():
    assert read("1\n").mean_bps == pytest.approx(12e6)
    trace = read("0\n2\n2\n10\n")
    packet_s = 12_000 / trace.mean_bps
    ends = [LinkDynamics(0, trace).seconds(0, count * packet_s) for count in (2, 4, 6)]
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
    "text",
    [
        't,r\n0,900\n1,"1,200"\n2,"12,500"\n',
        "t;r\n0;900\n1;1.200\n2;12.500\n",
        "t\tr\n0\t900\n1\t1.200\n2\t12.500\n",
        "t;r\n0;900,0\n1;1.200,0\n2;12.500,0\n",
        "t;r\n0;900\n1;1 200\n2;12\N{NARROW NO-BREAK SPACE}500\n",
        "t;r\n0;900\n1;1'200\n2;12'500\n",
        "t r\n0 900\n1 1,200\n2 12,500\n",
        "t\tr\n0\t900.0\n1\t1,200.0\n2\t12,500.0\n",
    ],
)
def test_a_mark_between_thousands_is_no_decimal_mark(text):
    assert read(text, unit="kbit/s").rates_bps == [900e3, 1200e3, 12_500e3]


def test_the_decimal_mark_can_be_stated():
    text = "t;r\n0;1.500\n1;2.250\n"
    assert read(text, **NAMED, decimal="point").rates_bps == [1.5e6, 2.25e6]
    assert read(text, **NAMED, decimal="comma").rates_bps == [1.5e9, 2.25e9]


@pytest.mark.parametrize(
    ("header", "start", "tick"),
    [
        ("time_ms", 0, 50),
        ("Time (ms)", 0, 50),
        ("elapsedMillis", 0, 50),
        ("t_us", 0, 50_000),
        ("timestamp", 1_700_000_000_000, 50),
        ("timestamp", 1_700_000_000_000_000, 50_000),
    ],
)
def test_the_header_or_a_unix_time_gives_the_unit_of_time(header, start, tick):
    text = f"{header},r\n" + "".join(f"{start + row * tick},5\n" for row in range(4))
    assert read(text, **TABLE).lengths_s == pytest.approx([0.05] * 4)


@pytest.mark.parametrize(
    ("times", "rates"),
    [
        ([50, 51, 53, 52, 54, 55], [1, 2, 4, 3, 5, 6]),  # two rows swapped
        ([55, 54, 53, 52, 51, 50], [6, 5, 4, 3, 2, 1]),  # newest first
        ([50, 51, 52, 51, 53, 54], [1, 3, 3, 5, 6]),  # a late row shares its second
        ([50, 51, 52, 0, 53, 54], [1, 2, 3.5, 5, 6]),  # a clock that was reset
        ([0, 1, 2, 3, 0, 1], [1, 2, 3, 4, 5, 6]),  # two recordings
        ([0, 1, 0, 1, 2, 3], [1, 2, 3, 4, 5, 6]),
        ([70, 71, 72, 20, 21, 22], [1, 2, 3, 4, 5, 6]),
    ],
)
def test_rows_out_of_order_are_sorted_and_recordings_are_joined(times, rates):
    trace = read("".join(f"{time},{rate}\n" for rate, time in enumerate(times, 1)), **TABLE)
    assert (trace.lengths_s, trace.rates_bps) == ([1] * len(rates), [r * 1e6 for r in rates])


def test_the_time_between_two_named_recordings_is_not_part_of_the_trace():
    trace = read("trip,t,r\na,0,1\na,1,2\ntrip,t,r\nb,500,3\nb,501,4\n", **NAMED)
    assert (trace.lengths_s, trace.rates_bps) == ([1] * 4, [1e6, 2e6, 3e6, 4e6])


@pytest.mark.parametrize(
    ("keys", "first_s"),
    [({"unit": "B", "interval": "span"}, 0.25), ({"unit": "B/s"}, 0.25), ({"unit": "B"}, 1)],
)
def test_bytes_are_divided_by_the_time_that_they_took(keys, first_s):
    text = "ms,bytes,span\n250,250,250\n3250,3000,3000\n3750,500,500\n4750,1000,1000\n"
    trace = read(text, **keys)
    assert trace.lengths_s == pytest.approx([first_s, 3, 0.5, 1])
    assert trace.rates_bps == pytest.approx([2000 / first_s, 8000, 8000, 8000])


def test_a_rate_beside_a_column_of_intervals_stays_a_rate():
    text = "s,rate,span\n1,500,1\n4,510,3\n5,490,1\n7,500,2\n"
    assert read(text, unit="B/s").rates_bps == [4000, 4080, 3920, 4000]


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
        ("t;r\n0;1.500\n1;2.250\n", NAMED, "set decimal: comma if it is 1500, or decimal: point"),
        ("0 2\n1000 4\n2000 6\n", TABLE, "1,000 apart.*set time_unit"),
        ("t,r\n0,1\n1,1\n900,1\n3,1\n4,1\n", NAMED, "line 4 is far later"),
        ("0,1,200\n1,2,050\n", TABLE, "line 2: its rate seems to be split"),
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
