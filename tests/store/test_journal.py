"""The journal: other programs' meddling, newer releases' events, and raising its format."""

import json
import math
import shutil

import pytest

from mpisweep.base.errors import InputError
from mpisweep.base.status import Status
from mpisweep.cli.main import main
from mpisweep.history.events import Ended, Launched, Planned, RunBegan, RunEnded, TrialDefined
from mpisweep.store import journal_format
from mpisweep.store.journal import read_events, read_history
from mpisweep.store.journal_writer import Journal

EVENTS = [
    RunBegan("0", 1, 1, 8),
    RunEnded(75, "first"),
    RunBegan("0", 2, 1, 8),
    RunEnded(0, "last"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def append(path, events):
    journal = Journal(path, read_history(path)[1])
    journal.append(events)
    journal.close()


def summary(events):
    return [getattr(event, "reason", None) or event.nodes for event in events]


def by_rename(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").replace(path)


def first_line(path):
    return path.read_bytes().splitlines(keepends=True)[0]


MEDDLING = {
    "removed": lambda path: path.unlink(),
    "moved away": lambda path: shutil.move(path, path.with_name("backup")),
    "replaced by an older copy": lambda path: by_rename(path, first_line(path)),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_bytes(b"my notes\n" * 100),
    "appended to": lambda path: path.write_bytes(path.read_bytes() + b"a note\n"),
}


@pytest.mark.parametrize("meddle", MEDDLING.values(), ids=MEDDLING)
def test_nothing_is_lost_when_another_program_meddles(path, meddle):
    append(path, EVENTS[:1])
    journal = Journal(path, read_history(path)[1])
    journal.append(EVENTS[1:2])
    meddle(path)
    left_there = [file.read_bytes() for file in path.parent.glob("journal.jsonl")]
    journal.append(EVENTS[2:3])
    journal.append(EVENTS[3:])
    assert summary(read_events(path)) == summary(EVENTS)
    assert len(journal.warnings) == 1
    assert [file.read_bytes() for file in path.parent.glob("*.replaced-*")] == left_there


def test_a_journal_replaced_by_its_equal_is_written_on_without_a_word(path):
    journal = Journal(path, 0)
    journal.append(EVENTS[:2])
    by_rename(path, path.read_bytes())
    journal.append(EVENTS[2:])
    assert summary(read_events(path)) == summary(EVENTS)
    assert journal.warnings == []
    assert list(path.parent.iterdir()) == [path]


def test_a_newer_releases_event_is_passed_over_named_and_kept(path, capsys):
    append(path, EVENTS[:2])
    newer = b'{"event":"annotated","trial":"abc","status":"starred"}\n'
    path.write_bytes(path.read_bytes() + newer)
    append(path, EVENTS[2:])
    assert summary(read_events(path)) == summary(EVENTS)
    assert main(["results", str(path.parent)]) == 0
    assert "events that this one passes over (annotated)" in capsys.readouterr().err
    assert newer in path.read_bytes()


def test_a_release_can_raise_the_format_of_a_journal(path, monkeypatch):
    append(path, EVENTS[:2])
    written_in_1 = path.read_bytes()

    def shout(record):
        return {**record, "reason": record.get("reason", "").upper()}

    with monkeypatch.context() as newer_release:
        newer_release.setattr(journal_format, "FORMAT", 2)
        newer_release.setitem(journal_format.MIGRATIONS, 1, shout)
        append(path, EVENTS[2:3])
        append(path, EVENTS[3:])
        assert summary(read_events(path)) == [1, "FIRST", 2, "last"]
    assert path.read_bytes().startswith(written_in_1)
    records = map(json.loads, path.read_text().splitlines())
    assert [record["format"] for record in records if record["event"] == "journal"] == [1, 2]
    with pytest.raises(InputError, match=r"it has format 2.*Upgrade mpisweep"):
        read_history(path)


def test_every_earlier_format_has_its_migration():
    assert set(journal_format.MIGRATIONS) == set(range(1, journal_format.FORMAT))


@pytest.mark.parametrize(
    "value",
    [math.nan, -math.inf, -0.0, 5e-324, 0.1 + 0.2, 1e22, 2**64, -(3**2000), "\udcff\0é🙂", 1, True],
    ids=lambda value: ascii(value)[:20],
)
def test_odd_values_come_back_as_they_were_written(path, value):
    append(path, [TrialDefined("a", "a", {"x": value}, {}, 1, 1)])
    [event] = read_events(path)
    assert repr(event.point["x"]) == repr(value)


@pytest.mark.parametrize("damage", [{"command": 5}, {"versions": None}, {"trial": "unknown"}])
def test_a_damaged_launch_is_named_by_its_line(path, damage):
    launched = Launched(
        **{"trial": "a", **damage}, attempt=1, folder="", hosts=[], hardware="", size=[1, 1]
    )
    append(path, [TrialDefined("a", "a", {}, {}, 1, 1), launched, *EVENTS])
    with pytest.raises(InputError, match=r"line 3.*damaged"):
        read_history(path)


def test_a_damaged_verdict_is_named_by_its_line(path):
    planned = Planned("sweep", ["a"], {}, ["t"], objective="t")
    launched = Launched("a", 1, "", [], "", [1, 1])
    ended = Ended("a", 1, Status.OK, "", "exit-0", metrics=5)
    append(path, [TrialDefined("a", "a", {}, {}, 1, 1), planned, launched, ended, *EVENTS])
    with pytest.raises(InputError, match=r"line 5.*damaged"):
        read_history(path)
