"""Users' patterns keep the meaning that `re` gives them, and can't hold a rank for long."""

import json
import random
import re
import time
import warnings

import pytest

from mpisweep.base.errors import InputError, Place
from mpisweep.metrics import matching
from mpisweep.metrics.matching import Matcher, SlowPattern
from mpisweep.metrics.source import SampleReader
from mpisweep.scheduler.log_scanner import LogScanner
from support.simulation import plan_of

SLOW = r"^((?:a|aa)+)$"
TRAP = "a" * 80 + "!"
PIECES = re.split(
    " +",
    r"(\S+) (\d+) (?P<v>[\d.]+) (\w*) .* .+? \s+ [^a]+ (?:a+|1) (\d+a)+ (a+)? (\w)\1 a 1 \. \s | "
    r"$ ^ \b a{e} a{i<=1} a{2} a{,2} a{1,} { [[:alpha:]] [a[:] []a] \{ (?<=a) (?!1) \N{COLON}",
)


def matcher(source):
    return Matcher(re.compile(source, re.MULTILINE), Place("grid.json", "metrics.t.regex"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(matching, "_SPARE_S", 0.02)


def test_it_finds_what_re_finds():
    draw = random.Random(0)
    words = ["a", "a", "1", "1", " ", ".", "a{e}", ":]", "{"]
    compared = 0
    for _ in range(600):
        source = "".join(draw.choices(PIECES, k=draw.randint(1, 3)))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                pattern = re.compile(source, re.MULTILINE)
        except re.error:
            continue
        for _ in range(8):
            line = "".join(draw.choices(words, k=8))
            expected = [(match.span(), match.groups()) for match in pattern.finditer(line)]
            found = Matcher(pattern, Place("")).find(line)
            assert [(match.span(), match.groups()) for match, _ in found] == expected, source
            compared += bool(expected)
    assert compared > 1000


@pytest.mark.parametrize("source", [r"t=(\d)", r"^t=(\d)$", r"t=\s*(\d)", r"(\d)?$"])
def test_each_line_of_a_block_is_matched_alone(source):
    draw = random.Random(0)
    lines = draw.choices(["t=1", "t=2 t=3", "t=", "4", "", "words"], k=300)
    found = matcher(source).find("".join(f"{line}\n" for line in lines))
    expected = [match.groups() for line in lines for match in re.finditer(source, line)]
    assert [match.groups() for match, _ in found] == expected


@pytest.mark.parametrize("source", [r"(\S+) tokens/s", r"([\d.]+) tokens/s", r".* (\d+) tokens/s"])
def test_a_leading_run_is_read_from_a_flood_of_long_lines(source):
    lines = [f"{'7' * 16_000}, {n} tokens/s\n" for n in range(40)]
    lines.append(f"{'7' * 16_000},tokens/s\n")
    assert [int(match[1]) for match, _ in matcher(source).find("".join(lines))] == [*range(40)]


def test_many_lines_that_are_each_quick_enough_use_up_the_time_together(impatient):
    slow = matcher(SLOW)
    with pytest.raises(SlowPattern, match=r"grid\.json: metrics\.t\.regex: .* time limit"):
        for _ in range(100_000):
            slow.find("a" * 18 + "!\n")


def test_time_in_which_the_process_does_not_run_is_not_counted(impatient):
    class Pausing(str):
        def rfind(self, *arguments):
            time.sleep(0.05)
            return super().rfind(*arguments)

    assert len(matcher(r"t=(\d)").find(Pausing("t=1\nt=2\n"))) == 2


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"metrics": {"t": {"regex": SLOW, "reduce": "last"}}}, "metrics.t.regex"),
        ({"watch": {"progress": SLOW}}, "watch.progress"),
        ({"watch": {"done": ["fine", SLOW]}}, "watch.done"),
        ({"watch": {"oom": SLOW}}, "watch.oom"),
    ],
)
def test_a_slow_pattern_fails_the_attempt_by_its_key(tmp_path, impatient, keys, named):
    sweep = plan_of(tmp_path, 1, **keys).sweep
    scanner = LogScanner(SampleReader(sweep.metrics.logged, 1), sweep.watch)
    for _ in range(2):
        scanner.feed(f"{TRAP}\n", None)
    assert scanner.phrase.status == "failed" and f"sweep.json: {named}: " in scanner.phrase.text


@pytest.mark.parametrize("source", ["(a{1000000000})", "((?:(?:a{999}){999}){999})"])
def test_counts_that_would_fill_the_memory_are_refused(tmp_path, source):
    with pytest.raises(InputError, match=r"watch\.progress: .* more than 100,000"):
        plan_of(tmp_path, 1, watch={"progress": source})


def test_a_real_sweep_outlives_a_slow_pattern_and_names_it_in_each_command(sweep):
    keys = {"launcher": "node", "command": ["sh", "-c", f"echo t=1; echo '{TRAP}'; sleep 600"]}
    sweep.write(**keys, metrics={"t": {"regex": SLOW, "reduce": "last"}}).run(expect=1)
    [row] = sweep.rows()
    assert row["status"] == "failed" and "metrics.t.regex" in row["reason"]
    before = json.dumps(row)
    sweep.write(**keys, metrics={"edited": {"regex": f"{SLOW}|b", "reduce": "last"}})
    said = sweep.run(expect=2)
    assert "metrics.edited.regex" in said and "Traceback" not in said
    assert json.dumps(sweep.rows()[0]) == before
