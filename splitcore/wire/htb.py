"""Shaping by the Linux kernel: one HTB (hierarchical token bucket) class for each connection.

Packets that match no filter bypass the classes, so control messages are never shaped. This replaces
the outgoing interface's root qdisc, and is meant for a container's own interface. Workers started
by one command share that qdisc, and each has class numbers of its own.
"""

import asyncio
import itertools
import json
import logging
import math
import os
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

from splitcore.errors import SplitbedError
from splitcore.wire.rpc import ConnectionLost
from splitcore.wire.shaping import Paced, Shaper, sleep_until

_UNLIMITED_BYTES_PER_S = 100e9 / 8
_BURST_S = 0.005
"""A class's burst, in seconds at its rate. It lets the class catch up after a late timer."""

log = logging.getLogger(__name__)


async def _run(*command: str, stdin: str = "") -> str:
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, input=stdin, capture_output=True, text=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SplitbedError(f"{command[0]} did not run: {error}") from None
    if done.returncode:
        raise SplitbedError(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


async def _tc(*lines: str) -> None:
    await _run("tc", "-batch", "-", stdin="".join(f"{line}\n" for line in lines))


class Interface(NamedTuple):
    """A network interface with HTB as its root qdisc."""

    name: str
    number: int
    """The kernel's index. A reconnected container has a new interface, without HTB."""
    mtu: int

    def exists(self) -> bool:
        try:
            return socket.if_indextoname(self.number) == self.name
        except OSError:
            return False


class HtbManager:
    """Makes shapers: `Htb` where the kernel can shape traffic to the peer, and `Paced`
    elsewhere."""

    def __init__(self, slot: int = 0, worker_count: int = 1) -> None:
        self._shared = worker_count > 1
        self._interfaces: dict[int, Interface | None] = {}
        self._numbers = itertools.cycle(range(2 + slot, 9999, worker_count))
        self._installing = asyncio.Lock()

    async def shaper(self, host: str, port: int) -> Shaper:
        try:
            address = await asyncio.to_thread(socket.gethostbyname, host)
        except OSError:
            return Paced()
        if (interface := await self.interface_to(address)) is None:
            return Paced()
        shaper = (SharedHtb if self._shared else Htb)(self, next(self._numbers), (address, port))
        await shaper.attach(interface)
        return shaper

    async def interface_to(self, address: str) -> Interface | None:
        """The interface that routes to `address`, with HTB installed. None if that is
        impossible."""
        try:
            name = json.loads(await _run("ip", "-j", "route", "get", address))[0]["dev"]
            number = socket.if_nametoindex(name)
        except OSError, SplitbedError:
            return None
        async with self._installing:
            if number not in self._interfaces:
                self._interfaces[number] = None if name == "lo" else await self._install(name)
        return self._interfaces[number]

    async def _install(self, interface: str) -> Interface | None:
        root = f"dev {interface} root handle"
        # Bare ACKs are not shaped, or a slow uplink would throttle a fast downlink.
        acks = (
            f"filter add dev {interface} parent 1: protocol ip prio 1 u32 "
            "match u16 0 0xffc0 at 2 flowid 1:0"
        )
        try:
            if self._shared:
                with suppress(SplitbedError):  # another worker may have added it
                    await _tc(f"qdisc add {root} 1: htb")
                await _tc(acks)
            else:
                # HTB cannot replace itself, so pfifo first replaces any that a past process left.
                await _tc(f"qdisc replace {root} 9999: pfifo", f"qdisc replace {root} 1: htb", acks)
        except SplitbedError as error:
            log.warning("pacing links in this process, because %s", error)
            return None
        (link,) = json.loads(await _run("ip", "-j", "link", "show", interface))
        return Interface(interface, link["ifindex"], link["mtu"])


class Htb:
    """The shaper of one connection: an HTB class, and a filter on the peer's address and port."""

    name, queues = "htb", True

    def __init__(self, manager: HtbManager, number: int, peer: tuple[str, int]) -> None:
        self._manager, self._number, self._peer = manager, number, peer

    async def attach(self, interface: Interface) -> None:
        self._dev, self._packet_bytes = f"dev {interface.name}", interface.mtu + 14
        # The kernel charges whole Ethernet frames; IP, TCP and its timestamps take 52 bytes.
        self._overhead = self._packet_bytes / (interface.mtu - 52)
        await _tc(self._class(math.inf), self._leaf())
        self._interface, self._bytes_per_s, self._matched = interface, math.inf, ""

    async def set_rate(self, bytes_per_s: float) -> None:
        if not self._interface.exists():
            if bytes_per_s == math.inf:
                return
            if (interface := await self._manager.interface_to(self._peer[0])) is None:
                raise ConnectionLost("the link's interface has gone")
            await self.attach(interface)
        if bytes_per_s < math.inf and (match := self._match()) != self._matched:
            self._matched, ours = "", f"{self._dev} parent 1: protocol ip prio {self._number}"
            with suppress(SplitbedError):  # our old filter, or that of a dead worker in this slot
                await _tc(f"filter del {ours}")
            await _tc(f"filter add {ours} u32 {match} flowid 1:{self._number}")
            self._matched = match
        if bytes_per_s != self._bytes_per_s:
            self._bytes_per_s = math.nan  # unknown if the next line is cancelled
            await _tc(self._class(bytes_per_s))
            self._bytes_per_s = bytes_per_s

    async def wait_until_due(self, size: int, since: float) -> None:
        """The kernel sends a burst and one packet early, so a frame's last bytes must wait here."""
        await sleep_until(since + size / self._bytes_per_s)

    async def close(self) -> None:
        dev, number = self._dev, self._number
        unmatch = [f"filter del {dev} parent 1: prio {number}"] if self._matched else []
        with suppress(SplitbedError):  # the interface may have gone, and these with it
            await _tc(self._class(math.inf), *unmatch, f"class del {dev} classid 1:{number}")

    def _leaf(self) -> str:
        """The class's queue. The default would drop packets, as a container's queue length is 0.

        TCP's 64 KB packets pass whole. Segmenting them would take more CPU than a small host has.
        """
        place = f"parent 1:{self._number} handle {self._number}:"
        return f"qdisc replace {self._dev} {place} bfifo limit 16mb"

    def _match(self) -> str:
        address, port = self._peer
        return f"match ip dst {address}/32 match ip dport {port} 0xffff"

    def _class(self, bytes_per_s: float) -> str:
        rate = min(bytes_per_s * self._overhead, _UNLIMITED_BYTES_PER_S)
        burst = math.ceil(rate * _BURST_S) + self._packet_bytes
        return (
            f"class replace {self._dev} parent 1: classid 1:{self._number} htb "
            f"rate {max(round(rate * 8), 8)}bit burst {burst} cburst {burst} quantum 65536"
        )


class SharedHtb(Htb):
    """An `Htb` whose filter also matches the local port, as other processes call the same peer.

    gRPC does not expose that port, and takes another when it reconnects. So the port is looked up
    among this process's sockets whenever a rate is set.
    """

    _descriptor = -1

    def _match(self) -> str:
        return f"{super()._match()} match ip sport {self._own_port()} 0xffff"

    def _own_port(self) -> int:
        if port := _port_to(self._peer, self._descriptor):
            return port
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if port := _port_to(self._peer, descriptor):
                self._descriptor = descriptor
                return port
        raise ConnectionLost("there is no connection to shape")


def _port_to(peer: tuple[str, int], descriptor: int) -> int | None:
    """The local port, if this descriptor is a connection to that peer."""
    with suppress(OSError, ValueError):
        borrowed = socket.socket(fileno=descriptor)
        try:
            if borrowed.getpeername()[:2] in (peer, (f"::ffff:{peer[0]}", peer[1])):
                return int(borrowed.getsockname()[1])
        finally:
            borrowed.detach()
    return None
