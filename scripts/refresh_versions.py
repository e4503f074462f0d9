"""Refresh data/onnx-versions.json from ONNX's docs/Versioning.md."""

import argparse
import sys
from pathlib import Path

from onnxtools.commands.console import print_lines, report_error, warn
from onnxtools.errors import OnnxToolsError
from onnxtools.render.versions import update_lines
from onnxtools.versions.onnx_releases import FILE_NAME
from onnxtools.versions.refresh import DEFAULT_SOURCE, update_bundled_map


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default=DEFAULT_SOURCE, metavar="URL|FILE", help="default: %(default)s")
    parser.add_argument("--map", type=Path, default=Path(__file__).resolve().parents[1] / "data" / FILE_NAME)
    args = parser.parse_args()
    try:
        update = update_bundled_map(args.map, args.source)
    except (OnnxToolsError, OSError, ValueError) as error:
        report_error(error)
        return 2
    warn(update.warnings, args.source)
    print_lines(update_lines(update))
    return 0


if __name__ == "__main__":
    sys.exit(main())
