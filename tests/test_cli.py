"""The command as a whole process."""

import errno
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from onnx import helper

import onnxtools
from onnxtools import cli
from onnxtools.cli import COMMANDS, main
from onnxtools.commands import guesses
from onnxtools.formats import loader

SAMPLES = Path(__file__).parent / "samples"
PLAIN = SAMPLES / "compat" / "plain.onnx"
COMMAND = [sys.executable, "-m", "onnxtools"]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def process(*arguments, env=(), **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, env=os.environ | dict(env), **options)


def test_version():
    assert process("--version").stdout.decode() == f"onnxtools {onnxtools.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(run, name):
    assert f"examples:\n  onnxtools {name} " in run(name, "--help").out


def test_help_lists_each_command_once_under_a_heading_in_80_columns(run):
    out = run("--help").out
    groups = [block.splitlines() for block in out.split("\n\n") if block[0].isupper() and block.count("\n") > 1]
    assert len(groups) > 2 and all(heading.endswith(":") for heading, *_ in groups)
    assert sorted(line.split()[0] for _, *lines in groups for line in lines) == sorted(COMMANDS)
    assert max(map(len, out.splitlines())) <= 80
    assert run().out == out


@pytest.mark.parametrize("line", ["{}", "{} --json", "-j {}", "--debug {}", "{} {}"])
def test_a_model_alone_is_described(run, line):
    arguments = [PLAIN if word == "{}" else word for word in line.split()]
    outcome = run(*arguments)
    assert outcome == run("describe", *arguments) and outcome.status == 0


def test_a_folder_that_is_named_like_a_command_of_another_tool(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "benchmark").mkdir()
    shutil.copy(PLAIN, "benchmark")
    assert "plain.onnx" in run("benchmark").out
    assert "onnxtools profile" in run("benchmark", PLAIN).err


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("desribe m.onnx", "Did you mean `onnxtools describe`?"),
        ("ANALYSE m.onnx", "Did you mean `onnxtools analyze`?"),
        ("prof m.onnx", "Did you mean `onnxtools profile`?"),
        ("map_version 7 13", "Did you mean `onnxtools map-version`?"),
        ("simplify m.onnx", "`onnxtools convert MODEL --simplify`"),
        ("simplfy m.onnx", "`onnxtools convert MODEL --simplify`"),
        ("info m.onnx", "`onnxtools describe MODEL`"),
        ("benchmark m.onnx", "`onnxtools profile MODEL`"),
        ("quantise m.onnx", "Did you mean `onnxtools quantize`?"),
        ("export m.pt", "own framework"),
        ("frobnicate", "`onnxtools --help` lists the commands"),
        ("--verison", "`onnxtools --version`"),
        ("m.onnx analyze", "the command must come first"),
        ("--json check m.onnx", "the command must come first"),
        ("absent.onnx", "No such file"),
        ("analyze --simplfy m.onnx", "Did you mean --simplify?"),
        ("analyze --simplfy", "Did you mean --simplify?"),
        ("analyze --dims=a=1 m.onnx", "no option --dims. Did you mean --dim?"),
        ("analyze -json m.onnx", "Did you mean --json?"),
        ("analyze -x m.onnx", "`onnxtools analyze --help` lists the options"),
        ("convert --fp16 m.onnx", "Did you mean --float16?"),
        ("convert --int8 m.onnx", "`onnxtools quantize MODEL"),
        ("convert --float64 m.onnx", "`onnxtools convert --help` lists the options"),
        ("convert --verify m.onnx", "`onnxtools convert --help` lists the options"),
        ("convert --outline m.onnx", "`onnxtools convert --help` lists the options"),
        ("m.onnx --modules", "--modules is an option of `onnxtools analyze`"),
        ("analyze -oout.onnx", "required: MODEL"),
        ("analyze m.onnx --top -3", "1 or more"),
        ("analyze m.onnx --dim a=1 b=2", "with commas between"),
        ("dump m.onnx --op Conv, Relu", "Leave out the space after a comma"),
        ("https://models.invalid/m.onnx", "Download it first"),
        ("analyze hf://models/m.onnx", "Download it first"),
        ("dump file:///m.onnx", "Give its path"),
    ],
)
def test_a_slip_gets_one_line_of_advice(run, line, advice):
    outcome = run(*line.split())
    assert (outcome.status, outcome.out) == (2, "")
    (message,) = outcome.err.splitlines()
    assert message.startswith("error: ") and advice in message


def test_the_advice_names_only_commands_and_options_that_exist():
    for line in guesses._ELSEWHERE:
        command, *words = line.split()
        if not command.startswith("--"):
            options = cli._command_parser(command)._option_string_actions
            assert all(word in options for word in words if word.startswith("-")), line


@pytest.mark.parametrize("name", COMMANDS)
def test_j_is_short_for_json(name):
    options = cli._command_parser(name)._option_string_actions
    assert options.get("-j") is options.get("--json")


@pytest.mark.parametrize(
    ("platform", "error", "status"),
    [
        ("win32", OSError(errno.EINVAL, "Invalid argument"), 141),
        ("win32", OSError(errno.EINVAL, "Invalid argument", "what?.onnx"), 2),
        ("win32", OSError(errno.ENOSPC, "No space left on device"), 2),
        ("linux", OSError(errno.EINVAL, "Invalid argument"), 2),
    ],
)
def test_on_windows_a_closed_pipe_is_an_invalid_argument(run, monkeypatch, platform, error, status):
    def fail(lines):
        monkeypatch.setattr(sys, "platform", platform)
        raise error

    monkeypatch.setattr("onnxtools.commands.console.print_lines", fail)
    monkeypatch.setattr(cli, "_discard", lambda stream: None)
    outcome = run("describe", PLAIN)
    assert (outcome.status, bool(outcome.err)) == (status, status == 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ("describe", PLAIN),
        (PLAIN,),
        ("describe", SAMPLES / "ort" / "conv.ort1.32.0.ort"),
        ("map-version", "7", "13"),
        ("--help",),
        *((name, "--help") for name in COMMANDS),
    ],
)
def test_quick_commands_import_nothing_heavy(arguments):
    done = process(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0
    assert "onnxtools.cli" in imported
    assert not imported & {"onnx", "numpy", "sympy", "rich", "requests", "jinja2", "onnxruntime"}
    assert not imported & {"onnxtools.commands.guesses", "onnxtools.shapes"}


def test_describe_does_without_dataclasses():
    done = process("describe", PLAIN, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert "onnxtools.model" in imported
    assert not imported & {"dataclasses", "inspect"}


@pytest.mark.parametrize("model", [PLAIN, SAMPLES / "ort" / "conv.ort1.32.0.ort"], ids=["onnx", "ort"])
@pytest.mark.parametrize("command", ["dump", "inspect"])
def test_a_model_can_be_piped_in(run, tmp_path, command, model):
    done = process(command, "-", input=model.read_bytes(), env={"TMPDIR": str(tmp_path)})
    assert done.stdout.decode() == run(command, model).out
    assert not list(tmp_path.iterdir())


def test_odd_paths_in_a_read_only_folder_and_an_ascii_locale(tmp_path):
    folder = tmp_path / "größe und 模型"
    folder.mkdir()
    path = shutil.copy(SAMPLES / "ort" / "edge.ort1.32.0.ort", folder / "MY MODEL.ORT")
    folder.chmod(0o555)
    assert f"ONNX file: {path}\n" in process("describe", path, env=ASCII_LOCALE).stdout.decode()
    report = json.loads(process("describe", "--json", path, env=ASCII_LOCALE).stdout)
    assert report["properties"]["ONNX_file"] == str(path)
    assert 'Gather("größe")' in process("dump", path, env=ASCII_LOCALE).stdout.decode()
    assert process("inspect", path, "größe", env=ASCII_LOCALE).returncode == 0
    assert list(folder.iterdir()) == [path]


def test_a_closed_pipe_ends_quietly(save):
    nodes = [helper.make_node("Relu", [f"v{index}"], [f"v{index + 1}"]) for index in range(20_000)]
    path = save(helper.make_model(helper.make_graph(nodes, "g", [helper.make_tensor_value_info("v0", 1, [1])], [])))
    with subprocess.Popen([*COMMAND, "dump", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_ends_quietly_and_leaves_nothing(tmp_path, sent, status):
    with subprocess.Popen(
        [*COMMAND, "describe", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        # A test run that was started in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(sent, signal.SIG_DFL),
    ) as child:
        child.stdin.write(bytes(1 << 20))  # More than a pipe holds, so this returns once the child is reading.
        child.stdin.flush()
        child.send_signal(sent)
        assert (child.communicate()[1], child.returncode) == (b"", status)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("closed", "arguments", "status"),
    [
        (0, ["describe", "-"], 2),
        (0, ["diff", PLAIN, PLAIN, "--run"], 0),
        (1, ["analyze", PLAIN], 0),
        (1, ["create", "-", "17"], 2),
        (2, ["describe", "absent.onnx"], 2),
        (2, ["check", "--weights", PLAIN], 0),
    ],
)
def test_a_closed_stream_is_no_crash(closed, arguments, status):
    done = process(*arguments, preexec_fn=lambda: os.close(closed))
    assert done.returncode == status
    assert not any(word in done.stderr for word in (b"Traceback", b"internal error"))
    assert b"error:" not in done.stdout


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun#ter2"])
@pytest.mark.parametrize("line", ["describe {}", "dump a {}", "map-version --update --source {}"])
def test_a_urls_password_is_never_printed(run, line, password, monkeypatch):
    def refuse(url):
        raise ValueError(f"Failed to parse: {url.partition('//')[2]}")

    monkeypatch.setattr("onnxtools.versions.refresh._get", refuse)
    outcome = run(*line.format(f"https://me:{password}@models.invalid/m").split())
    assert "https://me:***@models.invalid/m" in outcome.err
    assert "hun" not in outcome.err and "ter2" not in outcome.err


@pytest.mark.parametrize("command", ["describe", "dump", "check"])
def test_debug_shows_the_traceback(tmp_path, command):
    with pytest.raises(onnxtools.LoadError):
        main([command, "--debug", str(tmp_path / "absent")])


@pytest.mark.parametrize(
    ("line", "completion"), [("onnxtools map", "map-version "), ("onnxtools dump --se", "--section ")]
)
def test_shell_completion(tmp_path, line, completion):
    output = tmp_path / "completions"
    request = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    process(env=request | {"_ARGCOMPLETE_STDOUT_FILENAME": str(output)})
    assert output.read_text() == completion


def on_a_terminal(*arguments, env=()):
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {
        "TERM": "xterm",
        **dict(env),
    }
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", 0) as screen:  # Linux ends a terminal's output with an error.
            while piece := screen.read(4096):
                shown += piece
    return shown.decode()


def test_progress_and_colour_only_on_a_terminal():
    assert "━" in on_a_terminal("check", "--weights", PLAIN)
    assert process("check", "--weights", PLAIN).stderr == b""
    assert "\x1b[" in on_a_terminal("analyze", PLAIN)
    plain = on_a_terminal("analyze", PLAIN, env={"NO_COLOR": "1"})
    assert "█" in plain
    assert "\x1b" not in plain


@pytest.mark.parametrize("command", ["describe", "dump", "inspect", "analyze --all --modules --top 3", "check"])
def test_names_cannot_drive_the_terminal(save, command):
    name = "/a\x1b]0;title\x07/b"
    x, y = (helper.make_tensor_value_info(name + end, 1, [name, 2]) for end in "xy")
    nodes = [helper.make_node(name, [x.name, x.name], [y.name], name, domain=name, **{name: name})] * 2
    model = helper.make_model(helper.make_graph(nodes, name, [x], [y]), producer_name=name)
    shown = on_a_terminal(*command.split(), save(model))
    assert "\\x1b]0;title" in shown
    assert "\x1b]" not in shown


@pytest.mark.parametrize("command", ["analyze", "inspect", "run", "check --run"])
def test_a_shape_without_a_name_loads_the_model_once(run, save, monkeypatch, command):
    path, opened = save("g (float[N] x) => (float[N] y) { y = Neg (x) }"), []
    read = loader._read
    monkeypatch.setattr(loader, "_read", lambda source: opened.append(source.label) or read(source))
    assert run(*command.split(), path, "--input-shape", "3").status == 0
    assert opened.count(str(path)) == 1
