"""The resident process: it imports libraries once, then forks a guardian for each warm attempt.

It only imports. After one parallel tensor operation here, a forked worker's next one would hang.
"""

from __future__ import annotations

import os
import signal
import sys

from mpisweep.host import tree
from mpisweep.host.channel import Channel, Closed
from mpisweep.host.guardian import guard
from mpisweep.host.jobs import Job, Preload, WorkerMain
from mpisweep.host.preload import Preloader
from mpisweep.host.worker import WarmLauncher


def main() -> None:
    # A worker returns all the way to here, and so ends by the interpreter's normal shutdown.
    run_trainer = _serve()
    run_trainer()


def _serve() -> WorkerMain:
    """Serves the rank until it hangs up. It returns only in a warm worker."""
    rank = Channel(int(sys.argv[1]))
    os.close(int(sys.argv[2]))  # the unread end of the pipe that its output starts as
    preloader = Preloader(rank)
    try:
        request: Job | Preload = rank.receive()
        while isinstance(request, Preload):
            answer = preloader.fulfil(request)
            launcher = WarmLauncher(preloader.watch())
            rank.send(answer)
            if answer.unsafe:
                break
            imports_handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            request, channel = rank.receive_with_channel()
            while isinstance(request, Job):
                assert channel is not None
                if os.fork() == 0:
                    with tree.never_unwinding():
                        rank.close()
                        return guard(request, channel, launcher.launch)
                channel.close()
                request, channel = rank.receive_with_channel()
            signal.signal(signal.SIGCHLD, imports_handler)
    except Closed:
        pass
    os._exit(0)
