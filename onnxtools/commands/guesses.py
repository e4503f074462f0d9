"""What a user may have meant by a command or an option that doesn't exist."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

_ELSEWHERE = {
    "describe MODEL": "info summary summarize show ls list metadata meta io inputs outputs",
    "dump MODEL": "print cat nodes ops operators weights",
    "inspect MODEL": "shapes find search grep lookup",
    "inspect MODEL --graph graph.svg": "view visualize visualise draw graph plot netron",
    "analyze MODEL": "stats statistics macs flops params parameters count cost costs memory size",
    "analyze MODEL --html report.html": "report html",
    "check MODEL": "validate verify lint checker compat test",
    "run MODEL": "infer predict eval",
    "diff A B": "compare cmp",
    "profile MODEL": "benchmark bench perf time latency speed",
    "convert MODEL --simplify": "simplify sim onnxsim slim optimize optimise fold",
    "convert MODEL --float16": "fp16 float16 half",
    "convert MODEL --opset N": "upgrade downgrade opset",
    "convert MODEL --batch N": "batch rebatch",
    "convert MODEL --shape": "shape infer-shapes shape-inference",
    "convert MODEL --rename OLD=NEW": "rename",
    "quantize MODEL --inputs SAMPLES": "int8 compress shrink",
    "merge A B": "join combine compose concat",
    "extract MODEL": "cut split subgraph slice",
    "extract MODEL --anonymize": "anonymize anonymise strip",
    "create MODEL OPSET": "new make generate",
    "map-version MODEL": "versions",
    "--help": "help",
    "--version": "version v",
}
"""Our command line for each job, and the words that other tools have for that job."""

_EXPORT = "A model's own framework exports it. `onnxtools convert MODEL` changes one that is already ONNX."
_SYNONYMS = {
    "--float16": "fp16 f16 half",
    "--float32": "fp32 f32",
    "--batch": "batch-size dynamic-batch",
    "--input-shape": "shapes dynamic-axes",
    "--simplify": "optimize optimise sim slim fold",
    "--rename": "input-name output-name input-names output-names",
    "--channels-last": "nhwc layout",
    "--provider": "ep execution-provider device gpu cuda backend",
    "--inputs": "data samples calibration calibrate calibration-data",
    "--output": "out save-as",
}
"""Our options, and the words that other tools have for them."""
_QUANTIZING = ("--int8", "--uint8", "--int4", "--quantize", "--quantise", "--qdq")
_LIKELY, _POSSIBLE = 0.8, 0.65


def command_advice(word: str, commands: Collection[str]) -> str:
    lines = {other: line for line, others in _ELSEWHERE.items() for other in others.split()}
    word = word.lower().lstrip("-")
    meant = word
    if word not in lines:
        meant = _nearest(word, commands, _LIKELY) or _nearest(word, [*commands, *lines, "export"], _POSSIBLE) or ""
    if meant == "export":
        return _EXPORT
    if meant in lines:
        return f"Use `onnxtools {lines[meant]}`."
    return f"Did you mean `onnxtools {meant}`?" if meant else "`onnxtools --help` lists the commands."


def option_advice(flag: str, command: str, flags: Mapping[str, Collection[str]]) -> str:
    """`flags` has the options of every command."""
    own = [name for name in flags[command] if name.startswith("--")]
    word = "--" + flag.lower().lstrip("-").replace("_", "-")
    if word in _QUANTIZING and command != "quantize":
        return "Use `onnxtools quantize MODEL --inputs SAMPLES`."
    if word not in own:
        word = next((ours for ours, others in _SYNONYMS.items() if word[2:] in others.split()), word)
    owners = [f"`onnxtools {name}`" for name in flags if word in flags[name] or flag in flags[name]]
    if meant := _misspelt_option(word, own):
        return f"Did you mean {meant}?"
    if owners:
        return f"{flag if len(word) == 3 else word} is an option of {', '.join(owners)}."
    return f"`onnxtools {command} --help` lists the options."


def _misspelt_option(word: str, options: Collection[str]) -> str | None:
    """Only a slip of the hand counts: --float64 looks much like --float16, and means something else."""
    if len(word) <= 3:  # One letter says too little about which word was meant.
        return None
    digits = re.findall("[0-9]+", word)
    alike = [name[2:] for name in options if name[2] == word[2] and re.findall("[0-9]+", name) == digits]
    meant = _nearest(word[2:], alike, _LIKELY)
    return meant and f"--{meant}"


def extra_advice(extra: str, arguments: Collection[str]) -> str:
    """Why there may be an argument too many, as a sentence with a space before it."""
    if any(argument.endswith(",") for argument in arguments):
        return " Leave out the space after a comma, or put the value in quotes."
    if "=" in extra or extra.isdecimal():
        return " An option takes one value, with commas between its parts."
    return ""


def _nearest(word: str, known: Collection[str], cutoff: float) -> str | None:
    """The shortest that starts with the word, or else the most alike."""
    longer = [name for name in known if name.startswith(word)]
    if longer and len(word.lstrip("-")) > 1:
        return min(longer, key=len)
    return next(iter(get_close_matches(word, known, 1, cutoff)), None)
