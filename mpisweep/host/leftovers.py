"""Finds and removes the build locks and named shared memory that an attempt's killed processes own.

Ownership is taken from the kernel, never from a name or an age:
- Only the process that made a build lock keeps it open. Those that wait for it merely look.
- Shared memory is the attempt's if it was not there before, one of its processes had it, and no
  other process has it once they are gone.

What is found is noted in the output folder, so that a later run can finish after a killed one.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import psutil

from mpisweep.hardware.cpus import read_setting

SHARED_MEMORY = "/dev/shm"
_BOOT_ID = read_setting("/proc/sys/kernel/random/boot_id")
_LOCKS = ".locks"
_SEGMENTS = ".segments"

Stamps = dict[str, str]  # each file's path, to what tells it from a later file of that name


class Leftovers:
    """What one attempt's processes on this node have been seen to own."""

    def __init__(self, notes: str) -> None:
        """`notes` begins the paths of the files that record it. Call this before the job starts."""
        self._notes = notes
        self._earlier = _shared_memory()
        self._owned: dict[str, Stamps] = {_LOCKS: {}, _SEGMENTS: {}}

    def new_segments(self) -> Stamps:
        """Lists this user's shared memory that has appeared since the attempt began."""
        return _segments(name for name, _ in _shared_memory() - self._earlier)

    def look(self, pids: Iterable[int]) -> None:
        """Notes what these processes of the attempt hold now."""
        pids = list(pids)
        segments = self.new_segments()
        known = dict(segments.items() & self._owned[_SEGMENTS].items())
        unknown = segments.keys() - known.keys()
        known |= {path: segments[path] for path in _in_use(unknown, pids)}
        self._note(_SEGMENTS, known)
        # A lock stays ours after its maker's death, until it is removed or replaced.
        locks = _unchanged(self._owned[_LOCKS])
        for pid in pids:
            locks |= _build_locks(pid)
        self._note(_LOCKS, locks)

    def _note(self, kind: str, owned: Stamps) -> None:
        if owned == self._owned[kind]:
            return
        self._owned[kind] = owned
        if not self._notes:
            return
        path = Path(self._notes + kind)
        with contextlib.suppress(OSError):
            if owned:
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps(owned))
            else:
                path.unlink()

    def remove(self, keep_segments: bool) -> None:
        """Removes what is still there. The attempt's processes must be gone."""
        _remove(self._owned[_LOCKS])
        if not keep_segments:
            _remove(self._owned[_SEGMENTS])
        self._note(_LOCKS, {})
        self._note(_SEGMENTS, {})


def remove_noted(notes: str) -> None:
    """Finishes for dead guardians on this host, whose notes' paths begin with `notes`."""
    for path in glob.glob(f"{glob.escape(notes)}*"):
        _remove(_read_notes(path))
        _unlink(path)


def remove_noted_locks(folder: Path) -> None:
    """Removes the locks that a dead run noted on any host, as a home folder is often shared."""
    for path in folder.glob(f"*{_LOCKS}"):
        _remove(_read_notes(str(path)))


def standing_locks(env: Mapping[str, str]) -> list[str]:
    """Lists the build locks, whoever made them, where torch would build with these variables."""
    root = env.get("TORCH_EXTENSIONS_DIR")
    if root:
        return sorted(glob.glob(f"{glob.escape(root)}/*/lock"))
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    return sorted(glob.glob(f"{glob.escape(cache)}/torch_extensions/*/*/lock"))


def is_held_here(lock: str) -> bool:
    """Says whether a process that can be seen on this host has the build lock."""
    path = os.path.realpath(lock)
    return any(path in _build_locks(pid) for pid in psutil.pids())


def _read_notes(path: str) -> Stamps:
    try:
        return dict(json.loads(Path(path).read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def _stamp(path: str, found: os.stat_result) -> str:
    """Writing to shared memory changes its times, but its inode isn't used again until a reboot."""
    if os.path.dirname(path) == SHARED_MEMORY:
        return f"{found.st_ino} {found.st_dev} {_BOOT_ID}"
    return f"{found.st_ino} {found.st_mtime_ns}"


def _unchanged(stamps: Stamps) -> Stamps:
    same = {}
    for path, stamp in stamps.items():
        # Opening a file makes NFS fetch fresh times.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if _stamp(path, os.fstat(file.fileno())) == stamp:
                same[path] = stamp
    return same


def _remove(stamps: Stamps) -> None:
    if paths := _unchanged(stamps).keys():
        unused = paths - _in_use(paths, psutil.pids())
        for path in _unchanged({path: stamps[path] for path in unused}):
            _unlink(path)


def _unlink(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _shared_memory() -> set[tuple[str, int]]:
    """Lists names and inodes. That takes no look at each file, of which there may be hundreds."""
    with contextlib.suppress(OSError), os.scandir(SHARED_MEMORY) as entries:
        return {(entry.name, entry.inode()) for entry in entries if not entry.name.startswith(".")}
    return set()


def _segments(names: Iterable[str]) -> Stamps:
    """Picks this user's named shared memory and semaphores."""
    segments = {}
    for name in names:
        path = f"{SHARED_MEMORY}/{name}"
        with contextlib.suppress(OSError):
            found = os.lstat(path)
            if stat.S_ISREG(found.st_mode) and found.st_uid == os.getuid():
                segments[path] = _stamp(path, found)
    return segments


def _open_files(pid: int) -> Iterator[tuple[str, str]]:
    """Gives each of a process's descriptors, as its link in /proc and the path that it names."""
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{number}"
            with contextlib.suppress(OSError):
                yield link, os.readlink(link)


def _access(link: str) -> int:
    """Gives `S_IRUSR`, `S_IWUSR` or both, by how the descriptor was opened."""
    with contextlib.suppress(OSError):
        return os.lstat(link).st_mode & (stat.S_IRUSR | stat.S_IWUSR)
    return 0


def _build_locks(pid: int) -> Stamps:
    """Finds the locks that torch's `FileBaton` has made: empty, and open only for reading.

    A file that is used with `flock` is open in those who wait too, and comes free by itself.
    """
    locks = {}
    for link, path in _open_files(pid):
        if path.endswith("/lock") and _access(link) == stat.S_IRUSR:
            with contextlib.suppress(OSError):
                found = os.stat(link)
                is_empty = stat.S_ISREG(found.st_mode) and not found.st_size
                if is_empty and f":{found.st_ino} " not in read_setting("/proc/locks"):
                    locks[path] = _stamp(path, found)
    return locks


def _in_use(paths: Iterable[str], pids: Iterable[int]) -> set[str]:
    """Picks the files that one of these processes has mapped, or has open to read and write."""
    marks = {}  # how each appears in a process's map, where a semaphore has another name
    for path in paths:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            device = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}"
            marks[path] = f" {device} {found.st_ino} ".encode()
    used: set[str] = set()
    for pid in pids:
        if len(used) == len(marks):
            break
        with contextlib.suppress(OSError):
            mapped = Path(f"/proc/{pid}/maps").read_bytes()
            used.update(path for path, mark in marks.items() if mark in mapped)
        for link, path in _open_files(pid):
            if path in marks and _access(link) == stat.S_IRUSR | stat.S_IWUSR:
                used.add(path)
    return used
