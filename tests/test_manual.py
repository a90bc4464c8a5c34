"""The manual agrees with the product."""

import re

import pytest
from sweeps import ROOT

from mpisweep.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("command", ["run", "plan", "results"])
def test_every_option_is_in_the_manual(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert options and {option for option in options if f"`{option}" not in manual} == set()


def test_the_readmes_sweep_plans(tmp_path, capsys):
    [example] = re.findall(r"```jsonc\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "grid.json").write_text(example)
    assert main(["plan", str(tmp_path / "grid.json")]) == 0
    assert "12 trials" in capsys.readouterr().out
