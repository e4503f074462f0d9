"""Every documented command runs, and every command and flag is documented."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import onnxtools
from onnxtools import cli

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
PAGE_OF = {
    "describe": "reading.md",
    "dump": "reading.md",
    "ortdump": "reading.md",
    "inspect": "inspect.md",
    "analyze": "analyze.md",
    "profile": "profile.md",
    "check": "check.md",
    "run": "run.md",
    "diff": "diff.md",
    "map-version": "versions.md",
    "convert": "convert.md",
    "quantize": "quantize.md",
    "merge": "interface.md",
    "extract": "extract.md",
    "create": "create.md",
}
SHARED_PAGES = ("inputs.md", "targets.md", "verification.md", "sizes.md", "interface.md", "convert.md")
"""A command's page may leave flags to one of these that it links to."""
COMMON_FLAGS = {"-h", "--help", "--debug", "--version"}
NOT_ALWAYS_INSTALLED = ("Graphviz", "pip install onnxruntime-qnn")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("onnxtools ")]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", text))


def anchors(page):
    """The names that GitHub gives the page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


SCRIPTS = {page.name: commands(page) for page in PAGES if commands(page)}
SCRIPTS |= {f"{name} --help": cli._command(name).EXAMPLES for name in cli.COMMANDS}
PROGRAMS = {page.name: code for page in PAGES if "import onnxtools" in (code := "".join(blocks(page, "python")))}


@pytest.fixture
def examples(tmp_path, monkeypatch, save):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ONNXTOOLS_DATA_DIR", str(tmp_path / "data"))
    onnxtools.create("model.onnx", 21)
    onnxtools.create("other.onnx", 21, seed=1)
    onnxtools.create("model.ort", 21)
    save(
        "head (float[rows,10,1,1] logits) => (int64[rows,1,1] label) "
        "{ label = ArgMax <axis = 1, keepdims = 0> (logits) }",
        "head.onnx",
    )
    Path("samples").mkdir()
    for seed in range(12):
        np.savez(f"samples/{seed}.npz", X=np.random.default_rng(seed).random((1, 3, 32, 32), np.float32))


@pytest.mark.parametrize("name", SCRIPTS)
def test_documented_commands_run(run, examples, name):
    for line in SCRIPTS[name]:
        arguments = shlex.split(line, comments=True)[1:]
        assert "--update" not in arguments or "--source" in arguments, "tests don't use the network"
        outcome = run(*arguments)
        if outcome.status == 2 and any(missing in outcome.err for missing in NOT_ALWAYS_INSTALLED):
            continue
        assert outcome.status in (0, 1), f"{line}: {outcome.err}"


@pytest.mark.parametrize("name", PROGRAMS)
def test_documented_python_runs(examples, capsys, name):
    exec(PROGRAMS[name], {})
    assert capsys.readouterr().out.strip()


def test_flags_are_found_whole():
    text = "`--dims`, `--opset=13` (`-j`), --no-weights, --node_csv and a made-up x--y"
    assert flags_in(text) == {"--dims", "--opset", "-j", "--no-weights", "--node_csv"}


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_flag_is_on_the_page_of_its_command(name):
    text = (TOP / "docs" / PAGE_OF[name]).read_text("utf-8")
    assert f"onnxtools {name} " in text
    flags = set(cli._command_parser(name)._option_string_actions)
    linked = [page for page in SHARED_PAGES if f"({page}" in text]
    missing = (
        flags - COMMON_FLAGS - flags_in(text + "".join((TOP / "docs" / page).read_text("utf-8") for page in linked))
    )
    assert not missing, f"{PAGE_OF[name]} lacks {sorted(missing)}"


def test_the_flags_of_all_commands_are_on_their_page():
    text = (TOP / "docs" / "command-line.md").read_text("utf-8")
    assert flags_in(text) >= COMMON_FLAGS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages_are_linked_and_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text("utf-8")
    for target in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_heading(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text("utf-8")):
        assert anchor in anchors(page.parent / (target or page.name)), f"{target}#{anchor}"
