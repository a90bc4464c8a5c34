"""The resident process: it imports `preload` once, then forks a guardian for each warm attempt.

It only imports. After one parallel tensor operation here, a forked worker's next one would hang.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from mpisweep.host import tree
from mpisweep.host.channel import Channel, Closed
from mpisweep.host.guardian import guard
from mpisweep.host.jobs import Preloaded
from mpisweep.host.preload import preload
from mpisweep.host.worker import Warm


def main() -> None:
    # A worker returns all the way to here, and so ends by the interpreter's normal shutdown.
    _serve()()


def _serve() -> Callable[[], None]:
    rank = Channel(int(sys.argv[1]))
    os.close(int(sys.argv[2]))
    try:
        request = rank.receive()
        imports = preload(request)
        warm = Warm(imports)
        rank.send(Preloaded(frozenset(imports.read), imports.unsafe))
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while not imports.unsafe:
            job, channel = rank.receive_with_channel()
            assert channel is not None
            if os.fork() == 0:
                with tree.never_unwinding():
                    rank.close()
                    return guard(job, channel, warm.start)
            channel.close()
    except Closed:
        pass
    os._exit(0)
