"""Time onnxtools against its peers, each as a whole process, and print Markdown tables. Run it with scripts/benchmark.

This file imports nothing heavy: on Linux, a child's peak memory starts from its parent's.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ONNX_LOAD = """python -c 'import onnx; onnx.load("1gb.onnx")'"""
PLAIN_READ = """python -c 'f = open("1gb.onnx", "rb", 0); b = bytearray(1 << 22)\nwhile f.readinto(b): pass'"""
BINDINGS_WALK = """python -c '
import onnxruntime.tools.ort_format_model, ort_flatbuffers_py.fbs as fbs
graph = fbs.InferenceSession.InferenceSession.GetRootAs(open("minilm.ort", "rb").read()).Model().Graph()
def each(table, field): return [getattr(table, field)(i) for i in range(getattr(table, field + "Length")())]
for tensor in each(graph, "Initializers"): print(tensor.Name(), tensor.DataType(), each(tensor, "Dims"))
for arg in each(graph, "NodeArgs"): print(arg.Name(), arg.Type() and arg.Type().ValueType())
for node in each(graph, "Nodes"): print(node.Name(), node.OpType(), each(node, "Inputs"), each(node, "Outputs"))'"""
LOAD = "python -c 'import onnx, sys; onnx.load(sys.argv[1])'"
INFER = "python -c 'import onnx, sys; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))'"
# polygraphy keeps the outputs of one model in a file, then compares the other's with them.
ALL_OUTPUTS = "--onnxrt --onnx-outputs mark all --input-shapes " + " ".join(
    f"{name}:[1,128]" for name in ("input_ids", "attention_mask", "token_type_ids")
)
POLYGRAPHY_LAYERS = (
    f"sh -c 'polygraphy run minilm.onnx {ALL_OUTPUTS} --save-inputs in.json --save-outputs out.json && "
    "polygraphy run minilm_int8.onnx --onnxrt --onnx-outputs mark all --load-inputs in.json --load-outputs out.json'"
)
SESSIONS = """python -c 'import sys, numpy, onnxruntime
for path in sys.argv[1:]: onnxruntime.InferenceSession(path).run(None, dict(numpy.load("minilm.npz")))'"""
MINILM_INPUTS = " ".join(f"{name}:int64:1x128" for name in ("input_ids", "attention_mask", "token_type_ids"))

# Work, our arguments, the peer's name and command, and the targets for time and memory.
PEERS = [
    ("`describe --json`, 1 GB", "describe --json 1gb.onnx", "`onnx.load`", ONNX_LOAD, 12, 30),
    (
        "`dump`, 100,000 nodes",
        "dump 100k.onnx",
        "`polygraphy inspect model`",
        "polygraphy inspect model 100k.onnx --show layers attrs",
        4,
        1.5,
    ),
    ("`analyze --all`, 1 GB", "analyze --all 1gb.onnx", "`onnx_tool`", "python -m onnx_tool -i 1gb.onnx", 5, 15),
    (
        "`analyze --all`, MiniLM at 1x128",
        "analyze --all --dim batch_size=1 --dim sequence_length=128 minilm.onnx",
        "`onnx_tool`",
        f"python -m onnx_tool -i minilm.onnx -d {MINILM_INPUTS}",
        1,
        2,
    ),
    (
        "`diff --layers`, MiniLM and its int8 form",
        "diff minilm.onnx minilm_int8.onnx --layers --inputs minilm.npz",
        "`polygraphy run`, all outputs",
        POLYGRAPHY_LAYERS,
        0,
        0,
    ),
    ("`ortdump`, MiniLM", "ortdump --stdout minilm.ort", "a walk with ORT's bindings", BINDINGS_WALK, 0, 0),
    (
        "`describe --json`, 1,000 files",
        "describe --json " + " ".join(f"many/{index}.onnx" for index in range(1000)),
        "`describe` of one",
        "onnxtools describe --json tiny.onnx",
        0,
        0,
    ),
    ("`check --weights`, 1 GB", "check --weights 1gb.onnx", "a plain read", PLAIN_READ, 0, 0),
]
# Work, our arguments, the name and command of what it is measured against, and the most that time and memory may be.
BUDGETS = [
    ("`describe`, 8 nodes", "describe tiny.onnx", "a bare Python start", "python -c pass", 5, 0),
    ("`describe`, 50,000 products", "describe products.onnx", "`onnx.load`", f"{LOAD} products.onnx", 1.3, 0),
    (
        "`diff`, 50,000 products",
        "diff products.onnx products.onnx",
        "that and `infer_shapes`",
        f"{INFER} products.onnx",
        3,
        0,
    ),
    ("`analyze`, 100,000 nodes", "analyze 100k.onnx", "the same", f"{INFER} 100k.onnx", 2, 0),
    ("`diff`, 100,000 nodes", "diff 100k.onnx 100k.onnx", "the same", f"{INFER} 100k.onnx", 4, 0),
    (
        "`run`, MiniLM",
        "run minilm.onnx --inputs minilm.npz",
        "a script with a session",
        f"{SESSIONS} minilm.onnx",
        1.5,
        0,
    ),
    ("`check --run`, MiniLM", "check --run minilm.onnx", "the same", f"{SESSIONS} minilm.onnx", 2, 0),
    (
        "`convert --opset 13`, MiniLM",
        "convert minilm.onnx --opset 13 -o out.onnx",
        "a script with two",
        f"{SESSIONS} minilm.onnx minilm.onnx",
        3,
        0,
    ),
    ("`profile`, 1,000 lengths", "profile 1000_lengths.onnx", "100", "onnxtools profile 100_lengths.onnx", 12, 0),
    (
        "`convert --float16`, 4,000 constants",
        "convert --float16 -o out.onnx 4000_constants.onnx",
        "400",
        "onnxtools convert --float16 -o out.onnx 400_constants.onnx",
        12,
        0,
    ),
    ("`analyze`, 100 batch names", "analyze batches.onnx", "8 nodes", "onnxtools analyze tiny.onnx", 3, 0),
    ("`analyze`, 4,000 lengths", "analyze 4000_lengths.onnx", "400", "onnxtools analyze 400_lengths.onnx", 12, 0),
    ("`describe`, a tree ensemble", "describe forest.onnx", "`onnx.load`", f"{LOAD} forest.onnx", 0, 1),
]
READERS = ("describe {}.onnx", "dump {}.onnx", "analyze {}.onnx")
OTHERS = (
    "inspect {}.onnx",
    "check {}.onnx",
    "map-version {}.onnx",
    "diff {0}.onnx {0}.onnx",
    "analyze --shape -o out.onnx {}.onnx",
    "analyze --batch 2 --no-verify -o out.onnx {}.onnx",
    "convert --opset 13 --no-verify -o out.onnx {}.onnx",
    "extract --from v1 --no-verify -o out.onnx {}.onnx",
    "analyze --html out.html {}.onnx",
    "inspect --graph out.svg {}.onnx",
    "ortdump --stdout {}.ort",
    "merge --no-verify -o out.onnx {0}.onnx {0}.onnx",
)
RUNNERS = ("run {}.onnx", "merge -o out.onnx {0}.onnx {0}.onnx", "quantize -o out.onnx {}.onnx --inputs samples")
# What changes, the commands, the model before and after, and the most that the time may grow.
GROWTH = [
    ("10x the weights", READERS, "100mb", "1gb", 1.3),
    ("weights in Constant nodes", READERS, "1gb", "constant", 1.3),
    ("weights in `float_data`", READERS, "1gb", "float_data", 1.3),
    ("10x the nodes", READERS + OTHERS, "10k", "100k", 12),
    ("10x the blocks", RUNNERS, "200_nodes", "2000_nodes", 12),
]


@dataclass(frozen=True)
class Usage:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:,.0f} MiB"


def run_once(command: str) -> Usage:
    # A comparison of two models that differ exits 1.
    allowed = (0, 1) if "minilm_int8.onnx" in command else (0,)
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in allowed:
            errors.seek(0)
            sys.exit(f"{command[:200]} failed:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Usage(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def in_turn(commands: list[str], runs: int) -> list[Usage]:
    """The medians. A first round fills the page cache and is not counted."""
    rounds = [[run_once(command) for command in commands] for _ in range(runs + 1)][1:]
    return [
        Usage(statistics.median(each.seconds for each in usages), statistics.median(each.mebibytes for each in usages))
        for usages in zip(*rounds, strict=True)
    ]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def gain(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x" + (f" (target {target}x{'' if ratio >= target else ', MISSED'})" if target else "")


def compare_with_peers(runs: int) -> None:
    header("Work", "onnxtools", "Peer", "Peer's figures", "Faster by", "Less memory by")
    for work, arguments, name, command, faster, smaller in PEERS:
        ours, theirs = in_turn([f"onnxtools {arguments}", command], runs)
        ratios = gain(theirs.seconds / ours.seconds, faster), gain(theirs.mebibytes / ours.mebibytes, smaller)
        row(work, ours, name, theirs, *ratios)


def cost(ratio: float, most: float) -> str:
    if not most:
        return f"{ratio:.2f}x"
    verdict = "" if ratio <= most else ", MISSED"
    return f"{ratio:.2f}x (at most {most}x{verdict})"


def show_budgets(runs: int) -> None:
    header("Work", "onnxtools", "Against", "Its figures", "Time", "Memory")
    for work, arguments, name, command, slower, larger in BUDGETS:
        ours, theirs = in_turn([f"onnxtools {arguments}", command], runs)
        ratios = cost(ours.seconds / theirs.seconds, slower), cost(ours.mebibytes / theirs.mebibytes, larger)
        row(work, ours, name, theirs, *ratios)


def show_growth(runs: int) -> None:
    header("Change", "Command", "Before", "After", "Time grows by")
    for change, commands, small, large, most in GROWTH:
        for command in commands:
            before, after = in_turn([f"onnxtools {command.format(model)}" for model in (small, large)], runs)
            name = command.partition(" {")[0].removesuffix(" -o out.onnx")
            row(change, f"`{name}`", before, after, cost(after.seconds / before.seconds, most))


TABLES = {"peers": compare_with_peers, "budgets": show_budgets, "growth": show_growth}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"), help="where 3.5 GB of models are kept")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each command (default: 5)")
    parser.add_argument("--only", choices=TABLES, help="print only this table")
    args = parser.parse_args()
    subprocess.run([sys.executable, Path(__file__).with_name("benchmark_models.py"), args.folder], check=True)
    os.chdir(args.folder)
    for name in [args.only] if args.only else TABLES:
        TABLES[name](args.runs)


if __name__ == "__main__":
    main()
