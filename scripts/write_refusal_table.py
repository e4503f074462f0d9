"""Write data/onnxruntime-refusals.json by trying the models of `refusal_examples.py` in each release since 1.16.

Run it on x86-64 Linux, after `write_kernel_table.py`. The layout is described in onnxtools/versions/refusals.py.
"""

import argparse
import hashlib
import json
from itertools import groupby
from pathlib import Path

import runtime_wheels
from refusal_examples import EXAMPLES, Example, build

from onnxtools.versions import kernels

TARGET = Path(__file__).parents[1] / "data" / "onnxruntime-refusals.json"


def saved(example: Example, part: str, folder: Path) -> Path:
    content = build(example, part).SerializeToString()
    path = folder / "refusals" / f"{hashlib.sha256(content).hexdigest()[:16]}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path


def stages(release: str, folder: Path) -> dict[str, str | None]:
    """A refusal counts only where the model beside it runs."""
    refused = {name: saved(example, example.refused, folder) for name, example in EXAMPLES.items()}
    taken = {name: saved(example, example.taken, folder) for name, example in EXAMPLES.items()}
    loading = runtime_wheels.session_errors(release, folder, list(refused.values()))
    running = runtime_wheels.session_errors(release, folder, [*refused.values(), *taken.values()], run=True)
    found: dict[str, str | None] = dict.fromkeys(EXAMPLES)
    for name, path in refused.items():
        if running[path] and not running[taken[name]]:
            at_run = "run" if EXAMPLES[name].total is None else "values"
            found[name] = "load" if loading[path] else at_run
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, default=runtime_wheels.DEFAULT_FOLDER, help="a scratch folder")
    folder = parser.parse_args().wheels
    measured = {release: stages(release, folder) for release in kernels.measured_releases()}
    lines = []
    for name in sorted(EXAMPLES):
        rows = []
        by_release = {release: found[name] for release, found in measured.items()}
        for stage, run in groupby(by_release, by_release.get):
            releases = list(run)
            if stage:
                rows.append([releases[0], releases[-1], stage])
        lines.append(f'"{name}": {json.dumps(rows)}')
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    print(f"wrote {TARGET}: {len(lines)} rows")


if __name__ == "__main__":
    main()
