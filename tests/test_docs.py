"""Every documented command runs, and every command and flag is documented."""

import re
import shlex
from pathlib import Path

import pytest

import onnxtools
from onnxtools import cli

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("onnxtools ")]


SCRIPTS = {page.name: commands(page) for page in PAGES if commands(page)}
SCRIPTS |= {f"{name} --help": cli._command(name).EXAMPLES for name in cli.COMMANDS}
PROGRAMS = {page.name: code for page in PAGES if "import onnxtools" in (code := "".join(blocks(page, "python")))}


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNXTOOLS_DATA_DIR", str(tmp_path / "data"))
    onnxtools.create("model.onnx", 21)
    onnxtools.create("other.onnx", 21, seed=1)
    onnxtools.create("model.ort", 21)


@pytest.mark.parametrize("name", SCRIPTS)
def test_documented_commands_run(run, examples, name):
    for line in SCRIPTS[name]:
        arguments = shlex.split(line, comments=True)[1:]
        assert "--update" not in arguments or "--source" in arguments, "tests don't use the network"
        outcome = run(*arguments)
        if "Graphviz" in outcome.err and outcome.status == 2:
            continue
        assert outcome.status in (0, 1), f"{line}: {outcome.err}"


@pytest.mark.parametrize("name", PROGRAMS)
def test_documented_python_runs(examples, capsys, name):
    exec(PROGRAMS[name], {})
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_flag_is_documented(name):
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert f"onnxtools {name} " in manual
    for action in cli._command_parser(name)._actions:
        assert not action.option_strings or any(flag in manual for flag in action.option_strings), action.option_strings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_are_linked_and_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text("utf-8")
    for target in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
