"""Every path in an output folder."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from mpisweep.base.errors import InputError, Place, input_error

_RUNNER = "runner"


@dataclass(frozen=True)
class OutputFolder:
    """The folder that `--out` names."""

    root: Path

    @property
    def journal(self) -> Path:
        return self.root / "journal.jsonl"

    @property
    def lease(self) -> Path:
        return self.root / "lease"

    @property
    def leftovers(self) -> Path:
        """Holds notes of the build locks and shared memory that running trials own."""
        return self.root / "leftovers"

    @property
    def remeasured(self) -> Path:
        """Exists once any attempt has `earlier_samples`, so that no run has to look for those."""
        return self.root / "remeasured"

    @property
    def written_by_trials(self) -> list[Path]:
        return [self.root / name for name in ("trials", "checkpoints", "caches")]

    @staticmethod
    def attempt_name(trial_id: str, trial_name: str, number: int) -> str:
        """Names an attempt's folder. The journal records it, so a renamed trial still finds it."""
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", trial_name.replace("=", "")).strip("-")[:80]
        return f"trials/{readable or 'trial'}-{trial_id}/attempt{number}"

    def new_attempt(self, name: str) -> AttemptFolder:
        """Gives the paths of an attempt that this run launches, without a look at the disk."""
        root = self.root / name
        return AttemptFolder(root, runner=root.parent / _RUNNER / root.name)

    def attempt(self, name: str) -> AttemptFolder:
        """Gives the paths of an attempt of any release.

        Early releases kept the runner's files among the trainer's. Their attempts are known by the
        lack of a runner's folder, which lies outside all that the trainer is given to write in.
        """
        attempt = self.new_attempt(name)
        try:
            attempt.runner.stat()
        except FileNotFoundError:
            return AttemptFolder(attempt.root, runner=attempt.root)
        except OSError:  # no proof that it is missing; whoever reads a file will report it
            pass
        return attempt

    def cache(self, node: int, slot: int) -> Path:
        """Gives a folder for compilers, which trials that run side by side never share."""
        return self.root / "caches" / f"node{node}-slot{slot}"

    def checkpoints(self, trial_id: str, first_attempt: int) -> Path:
        """Gives the folder that retries share. A finished trial that is rerun gets a new one."""
        return self.root / "checkpoints" / f"{trial_id}-{first_attempt}"


@dataclass(frozen=True)
class AttemptFolder:
    """Where an attempt's files are."""

    root: Path  # `trial_dir`, in which the trainer may write or delete anything
    runner: Path  # holds mpisweep's own files; the same as `root` in the old layout

    @property
    def has_old_layout(self) -> bool:
        return self.runner == self.root

    @property
    def hostfile(self) -> Path:
        return self.runner / "hosts.txt"

    @property
    def samples(self) -> Path:
        return self.runner / "samples.json"

    @property
    def earlier_samples(self) -> Path:
        """Holds the samples of metrics that have since been edited or removed."""
        return self.runner / "samples.earlier.json"

    @property
    def originals(self) -> Path:
        """Holds the sweep's `files` as the trainer was given them."""
        if self.has_old_layout:
            return self.root
        return self.runner / "files"

    @property
    def marked_files(self) -> Path:
        """Holds those of them that name the master's address or port, with marks for these."""
        return self.runner / "marked"

    def log(self, node_rank: int) -> Path:
        return self.runner / f"node{node_rank}.log"

    def launcher_traces(self, node_rank: int) -> Path:
        """Exists only if the trainer has started a torchrun of its own."""
        return self.runner / f"node{node_rank}.launchers"

    def script(self, node_rank: int = 0) -> Path:
        if node_rank == 0:
            return self.runner / "repeat.sh"
        return self.runner / f"repeat.node{node_rank}.sh"

    def file(self, name: str, node_rank: int | None = None) -> Path:
        """Gives the trainer's copy of one of the sweep's `files`, or one node's own copy."""
        return self.root / _file_name(name, node_rank)

    def original(self, name: str, node_rank: int | None = None) -> Path:
        """Gives the runner's copy of what `file` gives."""
        return self.originals / _file_name(name, node_rank)

    def copy_of(self, path: Path) -> Path:
        """Gives the place in `root` for a copy of one of the runner's files, or a link to it."""
        return self.root / path.name

    def linked_files(self) -> list[Path]:
        """Lists the runner's files that an ended attempt also shows in `root`."""
        found = [self.hostfile, self.samples]
        found += self.runner.glob("node*.log")
        found += self.runner.glob("repeat*.sh")
        return [path for path in found if path.exists()]


def _file_name(name: str, node_rank: int | None) -> str:
    if node_rank is None:
        return name
    return f"node{node_rank}/{name}"


def default_root(sweep_name: str) -> Path:
    return Path("runs", sweep_name)


def unreadable(path: Path, error: OSError) -> InputError:
    """Gives the error for a part of an output folder that is there, but can't be read."""
    hint = "Check its permissions, and those of the folders above it."
    if isinstance(error, (NotADirectoryError, IsADirectoryError)):
        hint = "Move away what has taken the place of mpisweep's own file or folder."
    return input_error(Place(str(path)), f"it can't be read: {error.strerror}", hint)
