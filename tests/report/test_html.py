"""The HTML report, in a real browser."""

import contextlib
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from mpisweep import load_results
from support.folders import ODD, Output, every_status, large, timed, viewer
from support.ordinary import grid, learning_rates, many_groups, seeds, throughput
from support.planning import enter
from support.sweeps import ROOT

pytestmark = [pytest.mark.processes, pytest.mark.xdist_group("browser")]
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]

PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    program = viewer("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def here(tmp_path, monkeypatch):
    return enter(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def desktop(browser):
    """One tab serves most tests, since a new one costs far more than a report does."""
    return browser.new_page(offline=True)


@pytest.fixture
def report(here, browser, desktop):
    """Opens a report. Anything on the console, and any request, fails the test."""
    complaints = []
    address = Path("report.html").resolve().as_uri()
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack),
        "request": lambda r: r.url.startswith((address, "data:")) or complaints.append(r.url),
    }
    with contextlib.ExitStack() as cleanup:

        def opened(*folders, **device):
            cleanup.close()
            page = desktop
            if device:
                page = cleanup.enter_context(browser.new_page(offline=True, **device))
            page.set_default_timeout(120_000)
            outcome = here.main("report", *folders)
            assert outcome.status == 0, outcome.err
            cleanup.callback(page.goto, "about:blank")
            for event, listener in listeners.items():
                page.on(event, listener)
                cleanup.callback(page.remove_listener, event, listener)
            page.goto(address)
            return page

        yield opened
    assert complaints == []


def column(page, name):
    position = page.locator("#trials th").all_text_contents().index(name) + 1
    return page.locator(f"#trials .trial td:nth-child({position})").all_text_contents()


def charts(page, section, part):
    for chart in page.query_selector_all(f"#{section} .chart"):
        chart.evaluate("chart => chart.scrollIntoView()")
        chart.wait_for_selector(".main-svg", state="attached")
    script = f"charts => charts.map((chart) => chart.{part})"
    return page.eval_on_selector_all(f"#{section} .js-plotly-plot", script)


def traces(page, section):
    return charts(page, section, "data")


def legend(page):
    return [curve["name"].replace("<br>", "") for curve in traces(page, "curves")[0]]


def add_filter(page, name, relation, value):
    page.select_option("#filter-column", label=name)
    page.select_option("#filter-relation", relation)
    if page.locator("select#filter-value").count():
        page.select_option("#filter-value", value)
    else:
        page.fill("#filter-value", value)
    page.click("#filter-add")


def is_on_screen(page, selector):
    box, screen = page.locator(selector).first.bounding_box(), page.viewport_size
    right, bottom = box["x"] + box["width"], box["y"] + box["height"]
    return min(box["x"], box["y"]) >= 0 and right <= screen["width"] and bottom <= screen["height"]


def costs(page, kind):
    rows = page.locator(f"#timeline .{kind} tr:has(.right)").all_inner_texts()
    return dict(row.strip().split("\t") for row in rows)


def test_the_sections_show_a_tie_and_mark_the_confirming_runs(report):
    page = report(every_status("out"))
    page.click(".winner summary")
    winner = page.inner_text("#winners")
    assert "mbs=4 confirmed" in winner and "train 4" in winner and "1.7516 to 2.2484" in winner
    assert "The top two can't be told apart: mbs=2" in winner
    assert page.inner_text(".verdict").startswith("tie 9.1% ahead of the runner-up, mbs=2 (2.2 ±")
    [[line, dots]] = traces(page, "axes")
    assert line["y"] == pytest.approx([3.1, 2.2, 2.0])
    assert dots["marker"]["symbol"] == ["circle-open", "star-open", "star-open"]
    assert "confirming" in [trace.get("name") for trace in traces(page, "timeline")[0]]
    statuses = ["ok", "ok", "ok", "oom", "pruned", "skipped", "cut", "failed"]
    assert page.locator("#map td i").all_text_contents() == statuses
    assert "ValueError: bad shape" in page.inner_text("#failures") and "abc123" in page.inner_text(
        "#provenance"
    )
    assert costs(page, "spent")["ok"] == "2.0 node-minutes"
    assert costs(page, "saved") == {
        "Saved, estimated": "1.1 node-minutes",
        "pruned": "30.0 node-seconds",
        "skipped": "20.0 node-seconds",
        "cut": "15.0 node-seconds",
    }

    assert column(page, "mark")[:3] == ["best, tie, confirmed", "tie, confirmed", "tie"]
    assert column(page, "in the search")[:3] == ["1.5", "1", ""]
    page.click("#trials th:has-text('mbs')")
    assert column(page, "mbs") == [str(2**n) for n in range(8)]
    page.click("#trials th:has-text('time_s')")
    assert column(page, "time_s")[:5] == ["2 ± 0.1", "2.2 ± 0.2", "3.1 ± 0.14", "9", ""]
    page.click("#trials th:has-text('time_s')")
    assert column(page, "time_s")[:5] == ["9", "3.1 ± 0.14", "2.2 ± 0.2", "2 ± 0.1", ""]
    add_filter(page, "reason", "contains", "BAD shape")
    assert column(page, "mbs") == ["128"]


def test_a_throughput_sweep_shows_its_margin_its_axes_and_its_front(here, report):
    page = report(throughput("out"))
    first, second = (float(cell.split()[0]) for cell in column(page, "tokens_per_s")[:2])
    lead = f"{100 * (first / second - 1):.2g}%"
    assert page.inner_text(".verdict").startswith(f"clear win {lead} ahead of the runner-up")
    assert is_on_screen(page, ".verdict")
    printed = here.main("results", "out").out.replace("+-", "± ")
    assert f"best: {page.inner_text('.winner h3')}  " in printed
    assert all(cell in printed for cell in column(page, "tokens_per_s"))
    assert page.locator("#importance dt").all_inner_texts() == ["mbs", "recompute", "tp", "bucket"]
    [[front, *_]] = traces(page, "memory")
    rows = [row["metrics"] for row in load_results("out", only="status == 'ok'")]
    points = sorted((row["peak_mem_gib"], -row["tokens_per_s"]) for row in rows)
    unbeaten = [-y for n, (_, y) in enumerate(points) if all(y < other for _, other in points[:n])]
    assert front["y"] == unbeaten and len(unbeaten) < 24


def test_the_filter_and_the_address_stay_in_step(report):
    values = ["a, b", "a and b", 'say "A"', "A", "a", None]
    points = grid(text=values, mbs=[1, 2])
    page = report(timed("out", points, range(1, 13)))
    for value in values[:-1]:
        add_filter(page, "text", "is", value)
        assert column(page, "text") == [value] * 2
        page.click("#conditions button")
    add_filter(page, "text", "is", "a, b")
    add_filter(page, "text", "is", "A")
    add_filter(page, "time_s", "≥", "2")
    page.click("#trials th:has-text('mbs')")
    page.reload()
    assert column(page, "time_s") == ["7", "2", "8"]
    page.go_back()
    page.go_back()
    page.wait_for_selector("#conditions button:nth-child(3)", state="detached")
    assert column(page, "time_s") == ["1", "2", "7", "8"]
    page.goto(page.url.split("#")[0] + "#column=no&relation=is&page=9&sort=axis:text&descending")
    page.wait_for_selector("#conditions button", state="detached")
    assert column(page, "text")[::2] == [*reversed(values[:-1]), "null"]


def test_any_curve_can_be_picked_and_a_diverged_one_flattens_nothing(report):
    page = report(learning_rates("out"))
    assert page.inner_text(".verdict").startswith("lead not tested")
    assert page.inner_text("#importance dt") == "lr"
    assert all(axis["range"][1] < 3 for axis in charts(page, "axes", "layout.yaxis"))
    page.select_option("#curve-trial", label="decay=0.0,lr=0.03")
    page.locator("#trials input[type=checkbox]").last.check()
    assert legend(page)[0] == "decay=0.1, lr=0.003 (best)" and len(set(legend(page))) == 10
    assert legend(page)[-1] == "decay=0.1, lr=0.03 (failed, not finite from 710)"
    [layout] = charts(page, "curves", "layout")
    assert (layout["xaxis"]["title"]["text"], layout["yaxis"]["title"]["text"]) == ("step", "loss")
    assert layout["xaxis"]["range"][1] == 1000 and layout["yaxis"]["range"][1] < 5
    page.check("#whole-range input")
    assert charts(page, "curves", "layout.yaxis.type") == ["log"]


def test_every_group_has_an_answer_on_the_first_screen(report):
    page = report(many_groups("out"))
    lines = page.locator(".answer > summary").all_inner_texts()
    assert len(lines) == 12 and "tie" in lines[0] and "clear win 25% ahead" in lines[1]
    assert "no winner" in lines[-1] and is_on_screen(page, ".answer:last-child")
    page.click(".answer:last-child")
    assert "There is no winner: 2 oom." in page.inner_text("#winners")


def test_two_folders_show_before_after_and_change(report):
    page = report(throughput("old"), throughput("new", slowdown={2: 0.9}, torch="2.6"))
    assert "14 worse 10 no clear change" in page.inner_text("header .verdict")
    _, before, after, change, *_ = page.locator("#comparison tbody td").all_inner_texts()
    assert float(after) / float(before) == pytest.approx(0.9, abs=0.005)
    assert change == f"{float(after) / float(before) - 1:+.1%}"
    assert "torch differs: 2.5, then 2.6" in page.inner_text("#comparison")


def test_the_map_and_the_curves_show_each_trial_of_a_mean(report):
    page = report(seeds("out"))
    titles = [cell.get_attribute("title") for cell in page.locator("#map td button").all()]
    assert titles == ["mbs=1: 3 ok", "mbs=2: 2 ok, 1 oom", "mbs=4: 3 oom"]
    assert legend(page)[-2:] == ["mbs=2, seed=0", "mbs=2, seed=1"]
    add_filter(page, "status", "is", "oom")
    assert column(page, "status") == ["ok (2 of 3)", "oom"]


def test_the_winners_label_and_the_reasons_stay_in_view(report):
    wide = {f"a_long_name_{n}": n for n in range(20)}
    points = [{"kernel": f"k{n}", **wide} for n in range(41)]
    output = Output("out", points)
    for n in range(40):
        output.run(n, time_s=1 + abs(n - 17))
    output.run(40, "failed", "ValueError: " + "a long reason " * 20)
    page = report(output.save())
    assert "k17" in charts(page, "axes", "layout.xaxis.ticktext")[0]
    page.locator(".reason div").scroll_into_view_if_needed()
    page.eval_on_selector("#trials .scroll", "table => table.scrollTo(500, 0)")
    assert is_on_screen(page, ".reason div")


def test_a_dark_phone_shows_the_answer_and_a_swipe_over_a_chart_scrolls(report):
    page = report(throughput("out"), color_scheme="dark", **PHONE)
    assert is_on_screen(page, ".verdict")
    [before] = charts(page, "curves", "layout")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert before["paper_bgcolor"] == "#1b2028"
    page.eval_on_selector("#curves .chart", "chart => chart.scrollIntoView()")
    assert is_on_screen(page, "#curves .infolayer .legend")
    top = page.evaluate("scrollY")
    finger = page.context.new_cdp_session(page)
    for kind, y in [("touchStart", 290), *(("touchMove", y) for y in range(270, 120, -30))]:
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {top}")
    assert charts(page, "curves", "layout.yaxis.range") == [before["yaxis"]["range"]]
    page.emulate_media(color_scheme="light")
    page.wait_for_function(
        "() => document.querySelector('#curves .chart').layout?.paper_bgcolor === '#fff'"
    )


def test_ten_thousand_trials_stay_a_small_page(report):
    page = report(large("out", seeds=10))
    assert Path("report.html").stat().st_size < 10e6
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    sections = ("axes", "curves", "memory", "scaling", "timeline")
    assert [len(traces(page, name)) for name in sections] == [5, 1, 1, 1, 1]
    [[front, *_]] = traces(page, "memory")
    [[series, *_]] = traces(page, "scaling")
    assert front["x"] == sorted(front["x"]) and front["y"] == sorted(front["y"], reverse=True)
    assert series["x"] == [1, 2, 4, 8, 16] and series["y"] == pytest.approx(
        [n**-0.1 for n in series["x"]]
    )
    [[curve, *_]] = traces(page, "curves")
    assert len(curve["x"]) <= 200 and curve["y"][0] == max(curve["y"]) and curve["x"][-1] > 490
    assert page.locator("#failures .cause").count() == 1
    page.select_option("#group", label="seq=4096")
    assert traces(page, "axes")[0][-1]["text"][-1].startswith("seq=4096")

    assert page.inner_text("#shown") == "1 to 50 of 10,000"
    add_filter(page, "tp", "is", "2")
    add_filter(page, "seed", "is", "3")
    page.click("#next")
    assert page.inner_text("#shown") == "51 to 100 of 200" and set(column(page, "tp")) == {"2"}
    page.click("#map tbody tr:nth-child(2) td:last-child button")
    assert page.inner_text("#shown") == "1 to 50 of 200" and set(column(page, "mbs")) == {"512"}


def test_users_text_stays_text(report):
    attack = "</script></title><img src=x><a href='x'>link</a>"
    plan = {"name": attack, "constants": {attack: attack}, "metrics": [attack], "objective": attack}
    output = Output(
        "out", [{"__proto__": text, "<i>": n % 2} for n, text in enumerate([attack, *ODD])], **plan
    )
    for n in range(len(ODD)):
        how = {"hosts": ["<a href='x'>h</a>"], "versions": {attack: attack}}
        output.run(n, how=how, samples={attack: [1, "nan", 2]}, **{attack: n})
    output.run(len(ODD), "failed", attack)
    page = report(output.save())
    assert page.locator("main img, main a, main script").count() == 0 and page.title().startswith(
        attack
    )
    assert column(page, "__proto__")[:-1] == [attack, *ODD[:-1]]
    assert all(
        attack in page.text_content(f"#{section}")
        for section in ("winners", "failures", "provenance")
    )
    assert traces(page, "timeline")
    assert "<a href='x'>h</a>" in page.text_content("#timeline svg")
    assert len(legend(page)) == 8 and attack in page.text_content("#curves .legend")


def test_several_folders_share_a_page_with_an_old_one_and_an_empty_one(here, report):
    shutil.copytree(ROOT / "tests" / "data" / "format-1" / "out", "old")
    here.write("new/journal.jsonl", '{"event":"journal","format":1}\n')
    plain = timed("plain", [{"mbs": 1}], [1], objective=None, timed=False)
    page = report("old", plain, "new")
    assert column(page, "sweep") == ["old"] * 8 + ["plain"]
    assert len(traces(page, "timeline")) == 2 and traces(page, "scaling")[0][0]["x"] == [1, 2]
    assert "the winners may change" in page.inner_text("header")
    assert "no winner" in report("new").inner_text("#winners")
