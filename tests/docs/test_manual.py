"""The manual agrees with the product: its examples are run, planned or parsed."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import markdown
import pytest
from markdown_it import MarkdownIt

from mpisweep.base.errors import Place
from mpisweep.cli.main import _COMMANDS, _parser, _with_command, main
from mpisweep.config.descriptions import DESCRIPTIONS
from mpisweep.config.json_yaml import parse_json, read_document
from support.planning import BASE, enter
from support.sweeps import ROOT, Running

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
KEYS = {path for path in DESCRIPTIONS if "." not in path}
# What a part of a sweep may lack, since the rest of the sweep would give it.
LEFT_OUT = (
    r"unknown name|is not (an axis|a metric|a value of the sweep)"
    r"|needs an `objective`|has no `baseline`"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return enter(tmp_path, monkeypatch)


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [text for language, text in found if language in languages]


def examples(*languages):
    found = [(page, at, text) for page in PAGES for at, text in enumerate(blocks(page, *languages))]
    return [pytest.param(text, id=f"{page.name}-{at}") for page, at, text in found]


def invocations(script):
    """The words after `mpisweep` in each command of a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"(?<![\w./-])mpisweep ", line) or line.lstrip().startswith("#"):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            if word and set(word) <= set(lexer.punctuation_chars):
                commands.append([])
            commands[-1].append(word)
        for words in commands:
            if "mpisweep" in words[:-1] and "install" not in words:
                yield words[words.index("mpisweep") + 1 :]


def help_of(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    return capsys.readouterr().out


def options_of(command):
    commands = next(action.choices for action in _parser()._actions if action.dest == "command")
    return [
        set(action.option_strings) for action in commands[command]._actions if action.option_strings
    ]


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def structure(html):
    return re.findall(r"<(h\d|ul|ol|li|pre|table|tr|td|code|a|img)[ >]", html)


@each_page
def test_a_git_host_and_the_built_site_show_the_same_structure(page):
    """MkDocs is the stricter: it needs a blank line before a list, and four spaces to nest one."""
    text = page.read_text(encoding="utf-8")
    on_host = MarkdownIt().enable("table").render(text)
    in_site = markdown.markdown(text, extensions=["tables", "fenced_code"])
    assert structure(in_site) == structure(on_host)
    assert re.findall(r"<td[^>]*>.*\\\|.*", in_site) == []  # only the host removes the backslash


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_command_has_help_with_an_example_that_parses(command, capsys):
    example = _COMMANDS[command].EXAMPLE
    assert "".join(f"example: {example}".split()) in "".join(help_of(command, capsys).split())
    [words] = invocations(example)
    assert _parser().parse_args(_with_command(words)).command == command


@pytest.mark.parametrize("command", [name for name in _COMMANDS if name != "dynapipe"])
def test_every_command_and_option_is_in_the_manual(command):
    manual = "".join(page.read_text() for page in PAGES)
    assert re.search(rf"mpisweep \[?{command}\b", (DOCS / "reference/commands.md").read_text())
    written = {"--help", *re.findall(r"[` ](--?[\w-]+)", manual)}
    assert [spellings for spellings in options_of(command) if not spellings & written] == []


def test_every_key_is_in_the_manual():
    reference = (DOCS / "reference/sweep-file.md").read_text()
    assert {key for key in KEYS if f"`{key}`" not in reference} == set()
    manual = "".join(page.read_text() for page in PAGES)
    inner = {path.rpartition(".")[2] for path in DESCRIPTIONS.keys() - KEYS}
    assert {key for key in inner if not re.search(rf'[`". ]{key}[`":]', manual)} == set()


def test_command_lines_parse():
    scripts = [script for page in PAGES for script in blocks(page, "sh", "bash")]
    for page in PAGES:  # and the commands of a transcript
        scripts += re.findall(r"(?m)^\$ (.+)", "".join(blocks(page, "", "text", "console")))
    found = [words for script in scripts for words in invocations(script)]
    assert len(found) > 10
    for words in found:
        try:
            _parser().parse_args(_with_command(words))
        except SystemExit as stop:
            assert stop.code == 0, words


@each_page
def test_commands_in_running_text_exist_and_have_their_options(page):
    spans = re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", page.read_text()))
    for command, rest in re.findall(r"(?m)(?:^| )mpisweep ([a-z]+)( .*|$)", "\n".join(spans)):
        assert command in _COMMANDS
        assert set(re.findall(r"(?<!\S)--[\w-]+", rest.partition("|")[0])) <= set().union(
            *options_of(command)
        )


@pytest.mark.parametrize("text", examples("json", "jsonc", "yaml"))
def test_sweeps_plan(folder, text):
    """A part of a sweep is laid over a bare one. Other JSON, such as a profile, is only read."""
    if text.lstrip().startswith('"'):
        text = f"{{{text}}}"
    name = "s.json" if text.lstrip()[0] in "{[/" else "s.yaml"
    folder.write(name, text)
    keys = read_document(Path(name))
    if (
        not isinstance(keys, dict)
        or len(keys.keys() & KEYS) <= len(keys.keys() - KEYS)
        or "scheduler" in keys
    ):
        return
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copy("demo.json", "grid.json")
    for base in blocks(DOCS / "how-to/trainers.md", "yaml", "toml"):
        if named := re.match(r"# (\S+\.(yaml|toml))\n", base):  # a file that a recipe starts from
            folder.write(named[1], base)
    whole = "command" in keys or "include" in keys
    outcome = folder.plan(
        text if whole else BASE | keys, "--nodes", "2", "--devices", "4", name=name
    )
    assert [error for error in outcome.errors if whole or not re.search(LEFT_OUT, error)] == []
    if whole:
        assert [line for line in outcome.err.splitlines() if "doesn't exist" not in line] == []


def test_the_references_example_has_the_trials_that_it_says(folder):
    page = DOCS / "reference/sweep-file.md"
    trials = folder.trials(blocks(page, "jsonc")[0], "--nodes", "2", "--devices", "4")
    assert f"this plans {len(trials)} trials" in page.read_text()


def test_the_concepts_example_has_the_trials_of_its_picture(folder):
    page = DOCS / "concepts.md"
    trials = folder.trials(blocks(page, "jsonc")[0])
    drawn = re.findall(r">(seq=\d+), (micro_batch=\d+)<", (DOCS / "concepts.svg").read_text())
    assert [trial["name"] for trial in trials] == [",".join(point) for point in drawn]
    assert trials[1]["command"][1:] == blocks(page, "text")[0].split()[1:]


def as_pattern(shown):
    """Output as a page shows it: `...` stands for any text, and a time of day for any other."""
    pattern = re.escape(shown.strip()).replace(re.escape("..."), ".*?")
    return re.sub(r"\d\d:\d\d:\d\d", lambda _: r"\d\d:\d\d:\d\d", pattern)


def test_the_tutorial_word_for_word(sweep):
    """One shell runs each `sh` block, and must print the `text` block that follows it.

    Only the install is left out, which is the page's one `bash` block.
    """
    page = DOCS / "tutorial.md"
    steps = re.findall(
        r"(?ms)^```sh\n(.*?)^```\n(?:(?:[^`]|`[^`])*```text\n(.*?)^```)?", page.read_text()
    )
    assert [script for script, _ in steps] == blocks(page, "sh")
    assert [shown for _, shown in steps if shown] == blocks(page, "text")
    script = "echo ==step==\n".join(script for script, _ in steps)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    sweep.runs.append(Running(["bash", "-ec", script], sweep.folder, env))
    finished = sweep.runs[0].wait()
    assert finished.status == 0, finished.output
    assert "warning" not in finished.output
    for (_, shown), printed in zip(steps, finished.output.split("==step==\n"), strict=True):
        assert re.search(as_pattern(shown), printed, re.S), f"shown:\n{shown}printed:\n{printed}"
    made = sweep.folder / "first-sweep"
    assert read_document(made / "grid.json") == parse_json(blocks(page, "jsonc")[0], Place("page"))
    assert "\\toprule" in (made / "table.tex").read_text()
    assert "#SBATCH --nodes=8" in (made / "job.sh").read_text()
    assert (made / "report.html").stat().st_size
