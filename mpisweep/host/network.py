"""The node's address, and fresh ports for the trials that it leads."""

from __future__ import annotations

import contextlib
import random
import socket

import psutil

# Below the range that the kernel hands to outgoing connections, so that none of those can take one.
_PORTS = range(15000, 32000)
_MOST_RESERVED = 128


def reachable_address() -> str:
    """Numeric, and not loopback where the node has anything else: a host's own name often maps to that."""
    with contextlib.suppress(OSError):
        named = socket.gethostbyname(socket.gethostname())
        if not named.startswith("127."):
            return named
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    addresses = [
        (name.startswith(("docker", "virbr", "br-", "usb")), entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in up
        and entry.family == socket.AF_INET
        and not entry.address.startswith(("127.", "169.254."))
    ]
    return min(addresses, key=lambda found: found[0])[1] if addresses else "127.0.0.1"


class Ports:
    """Reserves a port for each trial that the node may lead. None is used twice until all have been."""

    def __init__(self, count: int) -> None:
        self._unused: list[int] = []
        self._holders: dict[int, socket.socket] = {}
        self.first = tuple(self._reserve() for _ in range(min(count, _MOST_RESERVED)))

    def _reserve(self) -> int:
        holder = socket.socket()
        for _ in _PORTS:
            self._unused = self._unused or random.SystemRandom().sample(_PORTS, len(_PORTS))
            port = self._unused.pop()
            with contextlib.suppress(OSError):
                holder.bind(("", port))
                self._holders[port] = holder
                return port
        raise OSError(f"no port from {_PORTS.start} to {_PORTS.stop} is free")

    def exchange(self, port: int) -> int:
        """Frees a reserved port for a trial, and gives the one that takes its place."""
        fresh = self._reserve()
        self._holders.pop(port).close()
        return fresh
