"""Shaping by the kernel: an HTB class for each connection, on the interface that it leaves by.

Whatever no filter matches bypasses the classes, so control messages are never shaped. This takes
over the interface's root qdisc, and is meant for a container's own.
"""

import asyncio
import ipaddress
import itertools
import json
import logging
import math
import socket
import subprocess

from splitcore.errors import SplitbedError
from splitcore.wire.shaping import Paced, Shaper

_UNLIMITED_BYTES_PER_S = 100e9 / 8
_BURST_S = 0.001
"""How far a class may catch up after a late timer. It is also how early a transfer can end."""

log = logging.getLogger(__name__)


async def _run(*command: str, script: str = "") -> str:
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, input=script, capture_output=True, text=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SplitbedError(f"{command[0]} did not run: {error}") from None
    if done.returncode:
        raise SplitbedError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


async def _tc(*lines: str) -> None:
    await _run("tc", "-batch", "-", script="".join(f"{line}\n" for line in lines))


class Kernel:
    """Hands out shapers: the kernel's where it can shape that peer, and pacing elsewhere."""

    def __init__(self) -> None:
        self._mtus: dict[str, int | None] = {}
        self._numbers = itertools.cycle(range(2, 9999))
        self._installing = asyncio.Lock()

    async def shaper(self, host: str, port: int) -> Shaper:
        try:
            address = ipaddress.IPv4Address(await asyncio.to_thread(socket.gethostbyname, host))
            interface = json.loads(await _run("ip", "-j", "route", "get", str(address)))[0]["dev"]
        except (OSError, SplitbedError):
            return Paced()
        async with self._installing:
            if interface not in self._mtus:
                self._mtus[interface] = None if interface == "lo" else await _install(interface)
        if (mtu := self._mtus[interface]) is None:
            return Paced()
        shaper = Htb(interface, mtu, next(self._numbers))
        await shaper.attach(f"match ip dst {address}/32 match ip dport {port} 0xffff")
        return shaper


async def _install(interface: str) -> int | None:
    """Put HTB at the root. Returns the interface's MTU, or None if the kernel will not."""
    try:
        await _tc(
            # HTB cannot replace itself, so whatever an earlier process left makes way first.
            f"qdisc replace dev {interface} root handle 9999: pfifo",
            f"qdisc replace dev {interface} root handle 1: htb",
            # Bare ACKs go free, or a slow uplink would throttle a fast downlink.
            f"filter add dev {interface} parent 1: protocol ip prio 1 u32 "
            "match u16 0 0xffc0 at 2 flowid 1:0",
        )
    except SplitbedError as error:
        log.warning("pacing links in this process, because %s", error)
        return None
    return int(json.loads(await _run("ip", "-j", "link", "show", interface))[0]["mtu"])


class Htb:
    name = "htb"

    def __init__(self, interface: str, mtu: int, number: int) -> None:
        self._on = f"dev {interface}"
        self._number = number
        self._packet_bytes = mtu + 14
        # The kernel charges whole Ethernet frames; IP, TCP and its timestamps take 52 bytes.
        self._overhead = self._packet_bytes / (mtu - 52)
        self._bytes_per_s = math.inf

    async def attach(self, match: str) -> None:
        n, on = self._number, self._on
        await _tc(
            self._class(math.inf),
            # TCP hands down up to 64 KB at once, and HTB would let all of it go on credit. A TBF
            # that limits nothing cuts such packets to size first.
            f"qdisc add {on} parent 1:{n} handle {n}: tbf rate 100gbit "
            f"burst {self._packet_bytes + 100} limit 16mb",
            f"filter add {on} parent 1: protocol ip prio {n} u32 {match} flowid 1:{n}",
        )

    async def set_rate(self, bytes_per_s: float) -> None:
        if bytes_per_s != self._bytes_per_s:
            self._bytes_per_s = math.nan  # unknown, should we be cancelled halfway
            await _tc(self._class(bytes_per_s))
            self._bytes_per_s = bytes_per_s

    async def carry(self, size: int, since: float) -> None:
        pass

    async def close(self) -> None:
        await _tc(
            self._class(math.inf),
            f"filter del {self._on} parent 1: prio {self._number}",
            f"class del {self._on} classid 1:{self._number}",
        )

    def _class(self, bytes_per_s: float) -> str:
        rate = min(bytes_per_s * self._overhead, _UNLIMITED_BYTES_PER_S)
        burst = math.ceil(rate * _BURST_S)
        return (
            f"class replace {self._on} parent 1: classid 1:{self._number} htb "
            f"rate {max(round(rate * 8), 8)}bit burst {burst} cburst {burst} quantum 65536"
        )
