"""Reading link traces: Mahimahi files, and tables of time and throughput."""

from collections import Counter

from controller.run.trace_tables import Segments, read_table
from splitcore.config.scenario import Scenario
from splitcore.config.world import TraceFile
from splitcore.errors import SplitbedError
from splitcore.usercode import UserFiles
from splitcore.world.links import BandwidthTrace

_PACKET_BITS = 1500 * 8


def read_traces(scenario: Scenario, files: UserFiles) -> dict[TraceFile, BandwidthTrace]:
    return {
        setting: read_trace(setting, files.path(setting.trace).read_bytes())
        for setting in scenario.trace_files()
    }


def read_trace(setting: TraceFile, content: bytes) -> BandwidthTrace:
    try:
        text = content.decode("utf-8-sig")
        lengths_s, rates_bps = read_table(text, setting) if setting.unit else _mahimahi(text)
        if not any(rates_bps):
            raise ValueError("its rate is zero throughout")
    except UnicodeDecodeError:
        raise SplitbedError(f"{setting.trace} is not text in UTF-8") from None
    except ValueError as problem:
        raise SplitbedError(f"{setting.trace}: {problem}") from None
    return BandwidthTrace(setting.model_dump_json(), lengths_s, rates_bps)


def _mahimahi(text: str) -> Segments:
    """Parse a Mahimahi trace. Each line is a millisecond in which one packet may leave, and the
    last line is the trace's length.
    """
    stamps: list[int] = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line[:2] == "# ":
            continue
        if not (line.strip().isdecimal() and len(line) < 16):
            raise ValueError(
                f"line {number}, {line!r:.40}, is no Mahimahi timestamp; for a table, name its "
                "columns and unit, as in {trace: FILE, time: 1, rate: 2, unit: Mbit/s}"
            )
        if stamps and int(line) < stamps[-1]:
            raise ValueError(f"line {number} is earlier than the one before it")
        stamps.append(int(line))
    if not stamps:
        raise ValueError("it is empty")
    if not stamps[-1]:
        raise ValueError("its last timestamp must be above zero")
    segments, now = [], 0
    for stamp, packets in sorted(Counter(stamp or stamps[-1] for stamp in stamps).items()):
        if stamp - 1 > now:
            segments.append(((stamp - 1 - now) / 1000, 0.0))
        segments.append((0.001, packets * _PACKET_BITS * 1000.0))
        now = stamp
    return [length for length, _ in segments], [rate for _, rate in segments]
