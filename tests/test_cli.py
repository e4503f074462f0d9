"""The command as a whole process."""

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
from onnxtools.cli import COMMANDS, main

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


def test_an_unknown_command_is_exit_2(run):
    assert run("frobnicate").status == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("describe", PLAIN),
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
