"""The tables in `onnxtools.data`."""

import os

import onnxtools.data


def read_text(name: str) -> str:
    # importlib.resources would add a third to the start-up time of `describe`.
    with open(os.path.join(os.path.dirname(onnxtools.data.__file__), name), encoding="utf-8") as file:
        return file.read()
