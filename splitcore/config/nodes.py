"""The sections of a scenario that describe its nodes: `devices` and `edges`."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from splitcore.config.fields import (
    NONE,
    Count,
    Delay,
    Delays,
    NoneByName,
    Range,
    Rate,
    Section,
    Speeds,
    quantity,
)
from splitcore.config.hardware import HardwareSetting
from splitcore.config.power import Power
from splitcore.config.units import ENERGY, SIZE
from splitcore.config.world import Distance, LinkConfig, Positions, UnitInterval, UplinkMultiple
from splitcore.errors import unknown

ProcessorName = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]
Name = Annotated[
    Annotated[
        str,
        Field(max_length=200, coerce_numbers_to_str=True),
        WithJsonSchema({"type": ["string", "number"]}),
    ]
    | None,
    NoneByName,
]


Size = Annotated[Annotated[float, *quantity(SIZE)] | None, NoneByName]


class _NodeConfig(Section):
    """What devices and edges have in common: a `speed`, or else `hardware`."""

    @model_validator(mode="before")
    @classmethod
    def _hardware_replaces_speed(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("hardware") not in (None, *NONE):
            return {"speed": None} | given
        return given

    @model_validator(mode="after")
    def _has_one_speed(self) -> Self:
        stated = [value for key, value in self if key in ("speed", "hardware") and value]
        if len(stated) != 1:
            raise ValueError("give a speed or hardware, and set the other to none or leave it out")
        return self

    @property
    def speeds(self) -> Range:
        """The range of speeds, in FLOP/s on the reference workload."""
        keys = dict(self)
        hardware = keys["hardware"]
        return Range(hardware.speed, hardware.speed) if hardware else Range(*keys["speed"])


class DeviceGroup(_NodeConfig):
    """One group, or a list of groups. Ids are `device-0`, `device-1` and so on, in order."""

    name: Name = None
    """The group's name in tables and figures."""
    count: Count = 6
    """The number of devices. A local run starts at most 1,000 devices and edges. A simulation takes
    100,000 devices, and 2,000,000 pairs of a device and an edge. `alternating` and `matching` take
    5,000 devices."""
    speed: Annotated[Speeds | None, NoneByName] = Range(1e9, 5e9)
    """A device's speed on the reference workload, or a range of speeds. See
    [Time](costs.md#time)."""
    hardware: HardwareSetting = None
    """`pi4`, `pi5` or a file from `splitbed calibrate`, instead of a speed. See
    [Hardware](hardware.md)."""
    memory: Size = None
    """The memory limit for a device's head and tail. See [Memory](costs.md#memory)."""
    power: Annotated[Power | None, NoneByName] = None
    """A device's power draw in each state. A hardware preset has its own figures."""
    battery: Annotated[Annotated[float, *quantity(ENERGY)] | None, NoneByName] = None
    """A device's energy budget. Once that is spent, the device takes no further part in the run."""
    uplink: LinkConfig = Range(5e6, 30e6)
    """A rate, a range, a trace or `radio`. See [Links](world.md#links)."""
    downlink: LinkConfig = Range(60e6, 60e6)
    """As for `uplink`, or a multiple of it, as in `{times_uplink: [2, 10]}`."""
    delay: Delays = Range(0, 0)
    """The one-way delay of each transfer. It may be a range."""
    positions: Positions = None
    """`[[x, y], ...]` places the group's first devices, in metres. The rest are placed at random.
    See [Radio](world.md#radio)."""
    batch_size: Annotated[Count | None, NoneByName] = None
    """The group's batch size, instead of `train.batch_size`."""
    processor: ProcessorName = "cpu"
    """`cpu`, `cuda` or `cuda:N`. See [Clocks](clocks.md#on-a-gpu)."""

    @model_validator(mode="after")
    def _uplink_is_no_multiple(self) -> Self:
        if isinstance(self.uplink, UplinkMultiple):
            raise ValueError("times_uplink is for the downlink")
        return self

    @model_validator(mode="after")
    def _battery_needs_power(self) -> Self:
        if self.battery and not self.full_power:
            raise ValueError("a battery needs power, as in power: {compute: 6 W, send: 2 W}")
        return self

    @property
    def full_power(self) -> Power | None:
        """The power in every state, or None if neither the group nor its hardware gives any."""
        hardware_power = self.hardware.power if self.hardware else None
        power = self.power or hardware_power
        return power and power.with_defaults(hardware_power)


def _topology(given: object) -> object:
    if isinstance(given, str) and given not in (names := ("mesh", "ring", "range", "none")):
        raise ValueError(unknown("topology", given, names))
    if not isinstance(given, str) and not (
        isinstance(given, list | tuple) and all(map(_is_edge_link, given))
    ):
        raise ValueError(f"write a name, or links such as [[0, 1], [1, 2, 0.9]], not {given!r:.60}")
    return given


def _is_edge_link(link: object) -> bool:
    match link:
        case [int(one), int(other)]:
            return 0 <= min(one, other) < max(one, other)
        case [one, other, int(reliability) | float(reliability)]:
            return _is_edge_link([one, other]) and 0 <= reliability <= 1
    return False


class EdgeConfig(_NodeConfig):
    """The edge servers, and the links between them."""

    count: Annotated[Count, Field(le=1000)] = 2
    """The number of edge servers."""
    speed: Annotated[Speeds | None, NoneByName] = Range(100e9, 100e9)
    """An edge's speed on the reference workload, or a range of speeds."""
    hardware: HardwareSetting = None
    """A hardware preset or file, instead of a speed, as for devices."""
    memory: Size = None
    """The memory limit for all the bodies on one edge together."""
    capacity: Annotated[Count | None, NoneByName] = None
    """The maximum number of devices on one edge in a round."""
    shared: bool = True
    """Whether an edge's speed is divided among its devices. It is divided evenly, unless the
    planner allocates it. If false, each device gets the full speed."""
    topology: Annotated[str | tuple[tuple[int | float, ...], ...], BeforeValidator(_topology)] = (
        "mesh"
    )
    """Which edges exchange models: `mesh`, `ring`, `range`, `none`, or a list of links. See [Links
    between edges](world.md#links-between-edges)."""
    range: Annotated[Distance | None, NoneByName] = None
    """The maximum length of a link, under `topology: range`."""
    reliability: UnitInterval = 1.0
    """The probability that one direction of a link works in a round."""
    link: Rate = 1e9
    """The rate between neighbouring edges."""
    delay: Delay = 0.0
    """The one-way delay between neighbouring edges."""
    switch: Delay = 0.0
    """The time that a device loses in a round in which it changes edge."""
    positions: Positions = None
    """`[[x, y], ...]` places the first edges, in metres, as for devices."""
    processor: ProcessorName = "cpu"
    """`cpu`, `cuda` or `cuda:N`, as for devices."""

    @model_validator(mode="after")
    def _links_fit(self) -> Self:
        if (self.topology == "range") != (self.range is not None):
            raise ValueError("set topology: range and a range, such as 200 m, together")
        if not isinstance(self.topology, str) and any(
            max(x[:2]) >= self.count for x in self.topology
        ):
            raise ValueError(f"topology: the edges are numbered 0 to {self.count - 1}")
        return self
