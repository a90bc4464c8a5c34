"""The node's address, and fresh ports for the trials that it leads."""

from __future__ import annotations

import contextlib
import random
import socket

import psutil

# Below the range that the kernel hands to outgoing connections, so that none of those can take one.
_PORTS = range(15000, 32000)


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
    """Holds one port in reserve. No port is used twice until all have been."""

    def __init__(self) -> None:
        self._unused: list[int] = []
        self._holder, self.reserved = self._reserve()

    def _reserve(self) -> tuple[socket.socket, int]:
        holder = socket.socket()
        for _ in _PORTS:
            self._unused = self._unused or random.SystemRandom().sample(_PORTS, len(_PORTS))
            port = self._unused.pop()
            with contextlib.suppress(OSError):
                holder.bind(("", port))
                return holder, port
        raise OSError(f"no port from {_PORTS.start} to {_PORTS.stop} is free")

    def hand_over(self) -> None:
        """Frees the reserved port for a trial, and reserves the next."""
        used = self._holder
        self._holder, self.reserved = self._reserve()
        used.close()
