"""Verdicts from logs. The cases in data/ are model-written and model-labelled."""

from __future__ import annotations

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, ErrorReader, Weight, root_cause
from mpisweep.diagnosis.signatures import SIGNATURES

Case = dict[str, Any]

CASES: list[Case] = [
    json.loads(line)
    for name in ("failures.jsonl", "more_failures.jsonl", "device_failures.jsonl")
    for line in (Path(__file__).parents[1] / "data" / name).read_text().splitlines()
]
LOGS = [node["log"] for case in CASES for node in case["nodes"]]
LINES = sorted({line + "\n" for log in LOGS for line in log.splitlines()})
EXITS = (None, 0, 1, 2, 137, -6, -11, -15)

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
LOST = "RuntimeError: Connection closed by peer [127.0.0.1]:4011"
STEP = "step 7 | loss 2.31\n"


def traceback(error: str, frame: str = "<module>") -> str:
    return (
        "Traceback (most recent call last):\n"
        f'  File "t.py", line 1, in {frame}\n    main()\n{error}\n'
    )


def read(*blocks: str, source: int | None = None) -> ErrorReader:
    reader = ErrorReader()
    for block in blocks:
        reader.feed(block, source)
    return reader


def status(cause: Cause | None) -> str:
    return "ok" if cause is None else str(cause.status)


def verdict(nodes: list[Case], source: int | None = None) -> str:
    causes = {
        rank: read(node["log"], source=source).cause(
            node["exit"], oom_killed=node.get("oom_killed")
        )
        for rank, node in enumerate(nodes)
    }
    blamed = root_cause({rank: cause for rank, cause in causes.items() if cause})
    return status(blamed[1] if blamed else None)


def answers(reader: ErrorReader) -> list[Cause | None]:
    return [reader.fatal, *(reader.cause(code) for code in EXITS)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_in_either_node_order(case: Case) -> None:
    assert verdict(case["nodes"]) == case["expect"]
    assert verdict(case["nodes"][::-1]) == case["expect"]


@pytest.mark.parametrize(
    ("percent", "expect"), [("97.1", "oom"), ("9.7", "infra"), ("41.0", "infra")]
)
def test_a_kill_that_the_kernel_did_not_count_is_oom_only_with_memory_nearly_full(percent, expect):
    log = f"[INFO] CPU Virtual Memory:  used = 489.2 GB, percent = {percent}%\n"
    assert status(read(log).cause(-9, oom_killed=False)) == expect


@pytest.mark.parametrize("prefix", ["[default0]:", "3: ", "node01: ", "[1,0]<stderr>:", "[0] "])
def test_a_launcher_prefix_changes_no_verdict(prefix: str) -> None:
    for case in CASES[:68]:
        nodes = [
            {**node, "log": "".join(prefix + line for line in node["log"].splitlines(True))}
            for node in case["nodes"]
        ]
        assert verdict(nodes) == case["expect"], case["id"]


def test_a_known_source_changes_no_verdict() -> None:
    for case in CASES[:68]:
        assert verdict(case["nodes"], source=0) == case["expect"], case["id"]


@pytest.mark.parametrize(
    ("code", "expected", "text"),
    [
        ("raise MemoryError", "oom", "MemoryError"),
        ("import sys; sys.exit('bad config')", "failed", "bad config (exit status 1)"),
        ("import os; os._exit(127)", "failed", "command not found (exit status 127)"),
        ("import os; os.kill(os.getpid(), 15)", "infra", "ended from outside by SIGTERM"),
        ("assert 'CUDA out of memory' == ''", "failed", "AssertionError"),
        ("class Odd(Exception): pass\nraise Odd('no\\x07 luck')", "failed", "Odd: no luck"),
        ("try: bytearray(1 << 60)\nfinally: {}['k']", "oom", "MemoryError"),
        ("import sys; print('a\\x00b'); sys.exit(3)", "failed", "a b (exit status 3)"),
    ],
)
@pytest.mark.processes
def test_real_python(code: str, expected: str, text: str) -> None:
    done = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    cause = read(done.stdout, source=0).cause(done.returncode)
    assert cause is not None
    assert (str(cause.status), cause.text) == (expected, text)


class TestFatal:
    def test_survives_warnings_and_shutdown_noise(self) -> None:
        noise = "[W304 10:16:03.7 ProcessGroupNCCL.cpp:1496] Warning: retrying\n\nwandb: syncing\n"
        assert status(read(traceback(OOM), noise).fatal) == "oom"

    @pytest.mark.parametrize("after", [STEP, "loading the next shard\n", "WARNING: retrying\n"])
    def test_is_cleared_by_signs_of_life(self, after: str) -> None:
        assert read(traceback(OOM), after, source=0).fatal is None

    def test_is_cleared_only_by_its_own_process(self) -> None:
        reader = read(traceback(OOM), source=1)
        reader.feed("waiting for data\n" + STEP, 0)
        reader.progressed(0)
        assert status(reader.fatal) == "oom"
        reader.progressed(1)
        assert reader.fatal is None
        assert reader.cause(None) is None

    @pytest.mark.parametrize(
        "text",
        [
            "CUDA out of memory\n",
            "ValueError: printed by the program\nloading the next shard\n",
            "RuntimeError: CUDA out of memory, retrying with a smaller batch\n",
            "Exception ignored in: <function f>\n" + traceback(OOM),
            "Exception in thread Thread-1:\n" + traceback(OOM, "run"),
            "ERROR:root:the step broke\n" + traceback(OOM),
            "WARNING:root:caught an error\n" + traceback(OOM),
            "".join(
                f"W0304 10:15:41.9 4100 torch/_dynamo/x.py:1] {s}\n"
                for s in traceback(OOM).splitlines()
            ),
            "node01:1:2 [0] NCCL WARN Cuda failure 'out of memory'\n",
            "  on_error ....... RuntimeError: CUDA out of memory\n",
        ],
    )
    def test_never_for_what_may_be_survived(self, text: str) -> None:
        assert read(text).fatal is None

    def test_an_exception_as_the_last_line_needs_no_traceback(self) -> None:
        assert status(read("step 1 loss 2.5\nRuntimeError: shapes differ\n").fatal) == "failed"

    def test_never_in_a_healthy_run(self) -> None:
        for case in CASES[:68]:
            if case["expect"] == "ok" and case["id"] != "ok-restart-succeeded":
                for node in case["nodes"]:
                    reader = ErrorReader()
                    for line in node["log"].splitlines(True):
                        reader.feed(line)
                        assert reader.fatal is None, case["id"]


class TestEndedByTheRunner:
    def test_our_own_signals_are_no_cause(self) -> None:
        noise = traceback(
            "torch.distributed.elastic.multiprocessing.api.SignalException: "
            "Process 1 got signal: 15"
        )
        loader = traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.")
        assert read(STEP, noise, loader, "Killed\n").cause(None) is None

    def test_a_printed_error_counts(self) -> None:
        assert status(read(traceback(OOM)).cause(None)) == "oom"

    def test_a_logged_error_hides_no_certain_one(self) -> None:
        logged = read("ERROR:root:the step broke\n" + traceback(OOM)).cause(None)
        certain = read(traceback("KeyError: 'labels'")).cause(1)
        assert logged is not None and certain is not None
        assert root_cause({0: logged, 1: certain}) == (1, certain)


class TestSources:
    def test_a_siblings_echo_hides_no_exit(self) -> None:
        reader = read(traceback(LOST), source=0)
        reader.feed("bad config\n", 1)
        cause = reader.cause(1, source=1)
        assert cause is not None and cause.text == "bad config (exit status 1)"

    def test_an_uncaught_error_survives_the_steps_of_others(self) -> None:
        reader = read(traceback(OOM), source=1)
        reader.feed(STEP * 50, 0)
        assert status(reader.cause(1)) == "oom"

    def test_a_caught_error_does_not(self) -> None:
        reader = read(traceback(OOM, "probe"), source=1)
        reader.feed(STEP * 50, 0)
        assert status(reader.cause(1)) == "failed"


def test_weights() -> None:
    causes = [read(traceback(LOST)).cause(1), read().cause(-9), read(traceback(OOM)).cause(1)]
    assert [cause.weight for cause in causes if cause] == [
        Weight.LOST_PEER,
        Weight.CRASH,
        Weight.SPECIFIC,
    ]
    assert pickle.loads(pickle.dumps(causes)) == causes


def test_root_cause_ignores_mapping_order() -> None:
    rng = random.Random(1)
    causes = [cause for log in LOGS if (cause := read(log).cause(1))]
    assert root_cause({}) is None
    for _ in range(300):
        nodes = list(enumerate(rng.sample(causes, 4)))
        assert root_cause(dict(nodes)) == root_cause(dict(rng.sample(nodes, 4)))


def test_rules_are_named_once() -> None:
    assert len({signature.rule for signature in SIGNATURES}) == len(SIGNATURES)


def test_cutting_into_blocks_changes_nothing() -> None:
    rng = random.Random(2)
    shuffled = ["".join(rng.choices(LINES, k=25)) for _ in range(150)]
    for log in LOGS + shuffled:
        source, lines = rng.choice([None, 0]), log.splitlines(True)
        cut = rng.randint(0, len(lines))
        whole = answers(read(log, source=source))
        assert answers(read(*lines, source=source)) == whole
        assert answers(read("".join(lines[:cut]), "".join(lines[cut:]), source=source)) == whole


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["", *LINES]), st.text(), st.sampled_from([None, 0, 1]))))
def test_any_text_gives_one_clean_line(pieces: list[tuple[str, str, int | None]]) -> None:
    reader = ErrorReader()
    for known, junk, source in pieces:
        reader.feed(known.rstrip("\n") + junk + "\n", source)
    for code in EXITS:
        cause = reader.cause(code)
        assert cause is not None or not code
        if cause is not None:
            assert cause.status in (Status.OOM, Status.INFRA, Status.FAILED)
            assert 0 < len(cause.text) <= 300
            assert min(cause.text) >= " "


def test_memory_is_bounded() -> None:
    reader = ErrorReader()
    for rank in range(1500):
        reader.feed(
            f"[rank{rank}]: Traceback (most recent call last):\n[rank{rank}]: KeyError: {rank}\n"
        )
        reader.feed("output\n", rank)
    assert len(pickle.dumps(reader)) < 200_000


@pytest.mark.parametrize(
    "unit", ["a", "a.", " ", "1", "cuda error ", "[", "step ", "Error: ", "'/", "0: "]
)
def test_only_the_ends_of_a_long_line_are_read(unit: str) -> None:
    """That bounds what any pattern can cost, however long the line is."""

    def answers_to(line: str) -> list[Cause | None]:
        blocks = traceback(line), traceback(f"RuntimeError: {line}"), f"{line} ERROR\n", f"{line}\n"
        return answers(read(*blocks))

    half = unit * (32_000 // len(unit))
    blank = "x" * len(OOM)
    assert answers_to(f"{half} {OOM} {half}") == answers_to(f"{half} {blank} {half}")
    assert status(read(traceback(f"RuntimeError: {half} {OOM}")).cause(1)) == "oom"
    assert status(read(traceback(f"{OOM} {half}")).cause(1)) == "oom"
