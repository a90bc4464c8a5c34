"""The guided search on the real demo, and on published measurements."""

import os
import statistics
from pathlib import Path

import pytest

from support.sweeps import ROOT

SMALLER = ("--set", "zero=[0, 1, 2]", "--set", "micro_batch=[8, 4096, 8192]", "--set", "steps=5")


def test_the_guided_demo_launches_fewer_trials_than_the_grid(sweep):
    sweep.command("init", "demo-guided")
    first = sweep.start(*SMALLER).wait(300)
    assert first.status == 0, first.output
    guided = {row["id"]: row for row in sweep.rows()}
    assert all(row["params"]["memory_estimate_gib"] > 0 for row in guided.values())
    assert all(row["reason"] for row in guided.values() if row["status"] == "skipped")

    path = sweep.folder / "grid.json"
    path.write_text(path.read_text().replace('"search": "guided"', '"search": "grid"'))
    second = sweep.start(*SMALLER).wait(300)
    assert second.status == 0, second.output
    rows = sweep.rows()
    assert {row["status"] for row in rows} == {"ok", "oom", "pruned"}
    ok = [row for row in rows if row["status"] == "ok"]
    assert {row["start"] for row in ok} == {"warm"}
    losses = [row["metrics"]["loss"] for row in ok]
    assert losses == pytest.approx([losses[0]] * len(ok), abs=1e-3)
    assert all(
        row["attempts"] == guided[row["id"]]["attempts"]
        for row in rows
        if guided[row["id"]]["attempts"]
    )
    assert sum(row["attempts"] for row in guided.values()) < sum(row["attempts"] for row in rows)


@pytest.fixture
def tables(monkeypatch):
    """The published tables, by name."""
    shared = Path(os.environ.get("MPISWEEP_SHARED", "/nonexistent"))
    if not (shared / "tables").is_dir():
        pytest.skip("MPISWEEP_SHARED doesn't name a folder that holds sweeps/ and tables/")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from replay_tables import read_tables

    return read_tables(shared / "sweeps") | read_tables(shared / "tables" / "throughput")


@pytest.mark.parametrize(
    ("name", "most"), [("simumax", 0.1), ("fms_liger", 0.3), ("fms_peft", 0.3), ("ultrascale", 0.3)]
)
def test_the_estimate_is_near_the_published_peaks(tables, name, most):
    from replay_memory import errors_of

    assert statistics.median(map(abs, errors_of(tables[name].values()))) <= most


@pytest.mark.parametrize(
    ("names", "share"),
    [(["layouts", "ultrascale", "vtrain"], 0.15), (["bloom", "fms_liger", "fms_peft"], 0.33)],
)
def test_the_published_sweeps_are_solved_from_few_launches(tables, names, share):
    from replay_tables import plan_of, replay

    groups = [rows for name in names for rows in tables[name].values()]
    launched = [replay(*plan_of(rows, search="guided")) for rows in groups]
    missed = [
        rows[0].case["group"]
        for rows, tried in zip(groups, launched, strict=True)
        if min(row.time for row in tried) > 1.02 * min(row.time for row in rows)
    ]
    assert len(missed) <= 0.05 * len(groups), missed
    assert sum(map(len, launched)) <= share * sum(map(len, groups))
