"""An attempt's samples, kept beside its logs so that the journal stays small."""

from __future__ import annotations

import json
from pathlib import Path

from mpisweep.base.values import Table, strict_json
from mpisweep.metrics.samples import Samples
from mpisweep.store.paths import AttemptFolder, unreadable


def write_samples(folder: AttemptFolder, samples: dict[str, list[float]]) -> None:
    _write(folder.samples, samples)


def read_samples(folder: AttemptFolder) -> Table:
    """Gives each metric's `Samples`, in which a value that isn't finite is text, such as "nan"."""
    return _read(folder.samples)


def write_earlier_samples(folder: AttemptFolder, by_digest: dict[str, list[float]]) -> None:
    """Keeps the samples of earlier definitions, so that an edit can be undone without the log."""
    _write(folder.earlier_samples, by_digest)


def read_earlier_samples(folder: AttemptFolder) -> Table:
    return _read(folder.earlier_samples)


def _steps_path(path: Path) -> Path:
    """Names the file with the steps of the samples in `path`. Early releases wrote none."""
    return path.with_suffix(".steps.json")


def _write(path: Path, samples: dict[str, list[float]]) -> None:
    steps = {name: one.steps for name, one in samples.items() if isinstance(one, Samples)}
    _write_json(_steps_path(path), {name: list(one) for name, one in steps.items() if one})
    _write_json(path, samples)


def _write_json(path: Path, table: Table) -> None:
    if table or path.exists():
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(strict_json(table)))
        draft.replace(path)


def _read(path: Path) -> Table:
    """Gives `Samples` by name, with their steps where the folder has them."""
    found = {name: Samples(values) for name, values in _read_json(path).items()}
    if not found:
        return found
    for name, steps in _read_json(_steps_path(path)).items():
        if name in found and len(steps) == len(found[name]):
            found[name].steps = steps
    return found


def _read_json(path: Path) -> Table:
    """Gives no samples for a file that is gone or damaged. Raises `InputError` if unreadable."""
    try:
        samples = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    except OSError as error:
        raise unreadable(path, error) from None
    if not isinstance(samples, dict):
        return {}
    return {name: values for name, values in samples.items() if isinstance(values, list)}
