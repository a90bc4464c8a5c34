"""`results` in every format, for one folder and for several."""

import csv
import html
import io
import json
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from mpisweep.report import latex_escape
from support.folders import ODD, Output, every_status, timed, viewer
from support.planning import enter

FORMATS = ["table", "csv", "jsonl", "markdown", "latex", "cases"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    return enter(tmp_path, monkeypatch)


@pytest.fixture
def results(here):
    def printed(form, *words):
        outcome = here.main("results", *words, "--format", form)
        assert outcome.status == 0, outcome.err
        return outcome.out

    return printed


def csv_rows(source):
    return list(csv.DictReader(io.StringIO(source, newline="")))


def markdown_rows(source):
    """As a renderer sees them, with their tags."""
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    rows = [re.findall(r"<t[dh]\b[^>]*>(.*)</t[dh]>", row) for row in page.split("<tr>")[1:]]
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def typeset(source, folder, preamble=""):
    """The pages' text. Whatever would run off a page is an error."""
    document = rf"\documentclass{{article}}{preamble}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "paper.tex").write_text(f"{document}\n{source}\\end{{document}}\n")
    command = [
        viewer("pdflatex"),
        "-halt-on-error",
        "-no-shell-escape",
        "-interaction=batchmode",
        "paper.tex",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    log = (folder / "paper.log").read_text(errors="replace")
    assert done.returncode == 0 and "Overfull" not in log and "Missing character" not in log, log
    command = [viewer("pdftotext"), "-layout", "paper.pdf", "-"]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=60).split("\f")[:-1]


def test_rows_carry_the_confirming_runs_and_their_interval(results):
    rows = [json.loads(line) for line in results("jsonl", every_status("out")).splitlines()]
    assert [(row["confirmed"], row["runs"]) for row in rows[:4]] == [
        (False, 2),
        (True, 3),
        (True, 3),
        (False, 0),
    ]
    assert rows[2]["metrics"]["time_s"] == pytest.approx(2.0)
    assert rows[2]["interval"]["time_s"] == pytest.approx(4.3027 * 0.1 / 3**0.5, rel=1e-4)
    assert rows[3]["interval"] == {} and "sweep" not in rows[0]


@pytest.mark.parametrize("form", ["table", "markdown", "latex"])
def test_a_table_gives_spread_runs_statuses_and_how_sure_the_winner_is(results, form):
    printed = results(form, every_status("out"))
    cells = (
        re.sub(r"\\textbf|\\\\|[|&*{}]", " ", printed).replace(r"$\pm$ ", "+-").replace("± ", "+-")
    )
    rows = [
        line.split()[form == "table" :]
        for line in cells.splitlines()
        if re.match(r"(t\d)? *\d+ ", line)
    ]
    assert [row[:2] for row in rows] == [
        *(["4", "ok"], ["2", "ok"], ["1", "ok"], ["8", "oom"], ["128", "failed"]),
        *(["64", "cut"], ["16", "pruned"], ["32", "skipped"]),
    ]
    assert [float(rows[0][2]), float(rows[0][3][2:]), *rows[0][4:6]] == [2, 0.1, "3", "yes"]
    assert rows[2][4] == "2" and rows[2][5] in ("-", "--")
    assert "95% confidence interval 1.7516 to 2.2484, from 3 confirming runs" in printed
    assert "the top two can't be told apart: mbs=2" in printed


def test_equal_values_of_different_types_each_read_as_they_are(results):
    Output("out", [{"x": value} for value in (1, True, 1.0, "1", 0.0, -0.0)]).save()
    cells = [line.split()[1] for line in results("table", "out").splitlines()[1:7]]
    assert cells == ["1", "true", "1.0", "1", "0.0", "-0.0"]


def test_a_clear_winner_draws_no_doubt(results):
    output = Output("out", [{"x": 1}, {"x": 2}], repeats=3)
    output.repeat(0, 1.0, 1.01, 1.02)
    output.repeat(1, 2.0, 2.01, 2.02)
    printed = results("table", output.save())
    assert "from 3 runs" in printed and "told apart" not in printed and "confirm" not in printed


def test_a_mean_that_lacks_a_seed_says_so(results):
    points = [{"lr": lr, "seed": seed} for lr in (1, 2) for seed in (1, 2, 3)]
    printed = results("markdown", timed("out", points, [4, 5, 6, 1, 1], mean_over=["seed"]))
    assert [(row["status"], row["runs"]) for row in markdown_rows(printed)] == [
        ("ok", "3"),
        ("ok (2 of 3)", "2"),
    ]
    assert "deviation over seed" in printed and "from 3 trials" in printed


def test_csv_has_every_digit_and_agrees_with_jsonl(results):
    folder = every_status("out")
    for flat, line in zip(
        csv_rows(results("csv", folder)), results("jsonl", folder).splitlines(), strict=True
    ):
        row = json.loads(line)
        assert (flat["id"], flat["status"], flat["reason"]) == (
            row["id"],
            row["status"],
            row["reason"],
        )
        assert [json.loads(flat[key]) for key in ("runs", "confirmed")] == [
            row["runs"],
            row["confirmed"],
        ]
        for field, column in {
            "metrics": "time_s",
            "spread": "time_s_spread",
            "interval": "time_s_interval",
        }.items():
            assert json.loads(flat[column] or "null") == row[field].get("time_s")


def test_csv_text_is_no_formula_and_negative_numbers_stay_numbers(results):
    formulas = ["=1+1", "@SUM(A1)", "+a", "--flag", "-1+2", " =1", "\t1", "\r=1", "\uff1d1"]
    plain = [-1, -2.5e-07, "-3", "a=b", 'say "hi", twice', "two\nlines\rmore", "中"]
    points = [{"=x": value} for value in [*formulas, *plain, [-1, 2]]]
    rows = csv_rows(results("csv", timed("out", points, [-1.5] * len(points))))
    assert [row["'=x"] for row in rows] == [
        *(f"'{text}" for text in formulas),
        *map(str, plain),
        "[-1, 2]",
    ]
    assert {row["time_s"] for row in rows} == {"-1.5"} and all(
        row["name"][0] == "'" for row in rows
    )


def test_csv_keeps_an_axis_apart_from_a_field_of_that_name(results):
    [row] = csv_rows(results("csv", timed("out", [{"status": "mine", "time_s_spread": 7}], [1])))
    assert (row["status"], row["params.status"], row["params.time_s_spread"]) == ("ok", "mine", "7")


def test_markdown_text_stays_text(results):
    printed = results(
        "markdown", timed("out", [{"a_b": text} for text in ODD[::-1]], range(len(ODD), 0, -1))
    )
    cells = [row["a_b"] for row in markdown_rows(printed)]
    assert not any("<" in cell for cell in cells)
    assert list(map(html.unescape, cells)) == [*ODD[:-1], "two lines  [31m"]


def test_a_value_that_is_not_zero_never_prints_as_zero(results):
    output = Output("out", [{"x": 1}], repeats=2)
    output.repeat(0, 1500.0, 1500.002)
    assert (
        markdown_rows(results("markdown", output.save()))[0]["time_s"]
        == "<strong>1500 ± 0.001</strong>"
    )
    rows = markdown_rows(results("markdown", timed("wide", [{"x": 1}, {"x": 2}], [3e-9, 1234.5])))
    assert [row["time_s"] for row in rows] == ["<strong>3e-09</strong>", "1234.5"]


@pytest.mark.processes
def test_latex_sets_odd_text_as_text(results, tmp_path):
    printed = results(
        "latex", timed("out", [{"a_b%": text} for text in ODD], range(-1, len(ODD) - 1))
    )
    text = "".join("".join(typeset(printed, tmp_path)).split())
    for expected in (
        "=1+1",
        "--flag",
        "a|b",
        "[x](y)",
        "<b>bold</b>&amp;",
        r"\input{x}\\",
        "50%#1",
        '"hi"',
    ):
        assert expected in text
    assert "[U+4E2D][U+1F642]" in text and "β" in text and "\u22121" in text


@pytest.mark.processes
def test_latex_takes_any_character(tmp_path):
    codes = [*range(32, 0x530), *range(0x1E00, 0x2300), *range(0x1D6A8, 0x1D7CC)]
    escaped = {latex_escape.escape(chr(code)) for code in codes if chr(code).isprintable()}
    assert all(source.isascii() for source in escaped)
    assert typeset(
        "\\par ".join(sorted(source for source in escaped if "U+" not in source)) + "\n", tmp_path
    )


@pytest.mark.processes
def test_a_long_and_wide_latex_table_keeps_every_row_on_a_page(results, tmp_path):
    points = [
        {
            "group": n // 5,
            "label": f"row{n}x",
            "recomputation": "selective",
            "optimizer": "distributed-adam",
        }
        for n in range(130)
    ]
    output = Output("out", points, per=["group"], repeats=2)
    for n in range(len(points)):
        output.repeat(n, n + 1000.5, n + 1010.25)
    pages = typeset(results("latex", output.save()), tmp_path)
    assert len(pages) > 1 and all("status" in page for page in pages)
    assert re.findall(r"row(\d+)x", "".join(pages)) == [str(n) for n in range(130)]


def test_several_folders_are_ranked_in_one_table_with_what_sets_them_apart(results):
    points = [{"mbs": 1}, {"mbs": 2}]
    old = timed("old/out", points, [4, 2], constants={"flash": False, "layers": 8})
    new = timed(
        "new/out",
        [*points, {"mbs": 2, "zero": 1}],
        [3, 1, 5],
        constants={"flash": True, "layers": 8},
    )
    rows = markdown_rows(results("markdown", old, new, old))
    assert list(rows[0]) == ["sweep", "mbs", "zero", "flash", "status", "time_s", "runs"]
    assert [(row["sweep"], row["flash"], row["time_s"]) for row in rows] == [
        ("new/out", "true", "<strong>1</strong>"),
        ("old/out", "false", "<strong>2</strong>"),
        ("new/out", "true", "3"),
        ("old/out", "false", "4"),
        ("new/out", "true", "5"),
    ]
    table = results("table", old, new)
    assert (
        table.count("status") == 1
        and "best in old/out: mbs=2" in table
        and "new/out: 3 ok" in table
    )
    assert [row["sweep"] for row in csv_rows(results("csv", old, new, "--best"))] == [old, new]
    [line] = results("jsonl", old, new, "--only", "zero == 1").splitlines()
    assert json.loads(line)["sweep"] == new


def test_folders_on_different_hardware_are_not_ranked_together(results):
    points = [{"mbs": 1}, {"mbs": 2}]
    folders = timed("a", points, [4, 2]), timed("h", points, [3, 1], how={"hardware": "H100"})
    rows = markdown_rows(results("markdown", *folders))
    assert [(row["hardware"], row["mbs"]) for row in rows] == [
        (kind, mbs) for kind in ("A100", "H100") for mbs in "21"
    ]


def test_columns_are_chosen_and_checked(here, results):
    folder = timed("out", [{"tp": 1, "mbs": 2}], [1])
    [row] = markdown_rows(results("markdown", folder, "--columns", "world_size,mbs,time_s"))
    assert list(row) == ["world_size", "mbs", "status", "time_s", "runs"]
    assert "tp" not in csv_rows(results("csv", folder, "--columns", "mbs"))[0]
    assert "Did you mean 'time_s'?" in here.main("results", folder, "--columns", "times").errors[0]
    assert (
        "no columns"
        in here.main("results", folder, "--columns", "tp", "--format", "jsonl").errors[0]
    )


def test_best_warns_while_trials_are_left(here):
    folder = timed("out", [{"x": 1}, {"x": 2}], [1])
    assert (
        "1 trial(s) have runs left"
        in here.main("results", folder, "--best", "--format", "latex").err
    )
    assert here.main("results", timed("done", [{"x": 1}], [1]), "--best").err == ""


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_takes_an_empty_choice_and_an_unplanned_folder(here, results, form):
    here.write("new/journal.jsonl", '{"event":"journal","format":1}\n')
    assert "oom" not in results(form, every_status("out"), "--only", "mbs < 0")
    assert "oom" not in results(form, "new")


@pytest.mark.parametrize("form", FORMATS)
def test_the_work_grows_in_step_with_the_trials(results, form):
    def calls(trials):
        folder = timed(
            f"out{trials}", [{"g": n // 4, "x": n} for n in range(trials)], range(trials), per=["g"]
        )
        made = 0

        def count(frame, event, _):
            nonlocal made
            made += 1

        sys.setprofile(count)
        try:
            results(form, folder)
        finally:
            sys.setprofile(None)
        return made

    calls(4)  # for the imports
    assert calls(400) < 4.2 * calls(100)
