"""Owning a process tree: adopting its orphans, and ending all of it and nothing else.

A subreaper inherits every orphan below it, however it detached itself. So its descendants are
exactly the processes that it started, and when `waitpid` finds no child, none of them is left.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Collection, Iterator

import psutil

from mpisweep.hardware.cpus import read_setting
from mpisweep.host.environment import MARKER

UNKILLABLE_AFTER_S = 30.0
UNKILLABLE = "a trial's process could not be killed"
_PR_SET_CHILD_SUBREAPER = 36
_SCHEDULERS_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def become_subreaper() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def outlast_signals() -> None:
    """Survives a scheduler's signals to the whole job, so as to clean up after the others."""
    for number in _SCHEDULERS_SIGNALS:
        signal.signal(number, lambda *_: None)


def default_signals() -> None:
    """Leaves nothing ignored or blocked for a program that is about to be executed."""
    others = (signal.SIGQUIT, signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ)
    for number in (*_SCHEDULERS_SIGNALS, *others):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


@contextlib.contextmanager
def never_unwinding() -> Iterator[None]:
    """Ends a forked process on an exception, which must not reach its parent's code."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(70)


def reap() -> tuple[dict[int, int], bool]:
    """Returns the exit codes of the children that have ended, and whether any child is left."""
    codes: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, False
        if pid == 0:
            return codes, True
        codes[pid] = os.waitstatus_to_exitcode(status)


def has_children() -> bool:
    """Reaps the children that have ended, and says whether any is left."""
    _, any_left = reap()
    return any_left


def descendant_ids(root: int | None = None) -> list[int]:
    """Lists the processes below one, or this one, where it can without a pass over all others."""
    if not os.path.exists("/proc/thread-self/children"):
        return [process.pid for process in psutil.Process(root).children(recursive=True)]
    pids = [root or os.getpid()]
    for pid in pids:
        with contextlib.suppress(OSError):  # it has ended
            for thread in os.listdir(f"/proc/{pid}/task"):
                pids += map(int, read_setting(f"/proc/{pid}/task/{thread}/children").split())
    return pids[1:]


def signal_descendants(*numbers: int) -> None:
    for process in psutil.Process().children(recursive=True):
        for number in numbers:
            with contextlib.suppress(psutil.Error):  # psutil makes sure that the id wasn't reused
                process.send_signal(number)


def kill_descendants() -> bool:
    """Kills all below this process. False if one survives, as when it is stuck in a driver."""
    deadline = time.monotonic() + UNKILLABLE_AFTER_S
    pause = 0.002
    while has_children():
        if time.monotonic() > deadline:
            return False
        signal_descendants(signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return True


def kill_strays(keep: Collection[int], keep_trees: Collection[int]) -> bool:
    """Makes one pass over the descendants that nobody guards. True once there are none."""
    me = psutil.Process()
    spared = {*keep, *keep_trees}
    for pid in keep_trees:
        with contextlib.suppress(psutil.Error):
            spared.update(child.pid for child in psutil.Process(pid).children(recursive=True))
    strays = [process for process in me.children(recursive=True) if process.pid not in spared]
    for process in strays:
        with contextlib.suppress(psutil.Error, ChildProcessError):
            process.kill()
            os.waitpid(process.pid, os.WNOHANG)
    return not strays


def kill_marked(markers: Collection[str]) -> bool:
    """Kills this user's processes that carry one of our attempts' unique markers.

    That is all there is to know a process by where a site's daemon has started it for a nested
    launcher. An empty marker marks nothing. Returns False if some could not be killed.
    """
    markers = {marker for marker in markers if marker}
    if not markers:
        return True
    deadline = time.monotonic() + UNKILLABLE_AFTER_S
    while _kill_marked_once(markers):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _kill_marked_once(markers: Collection[str]) -> bool:
    """Returns whether it found any."""
    found = False
    for process in marked(markers):
        with contextlib.suppress(psutil.Error, OSError):
            process.kill()
            found = True
    return found


def marked(markers: Collection[str]) -> Iterator[psutil.Process]:
    """Finds this user's processes that carry one of the markers."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.uids().real == os.getuid() and process.environ().get(MARKER) in markers:
                yield process
