"""`onnxtools map-version`."""

import argparse
import re

from onnxtools.commands.console import note, print_lines, warn
from onnxtools.errors import OnnxToolsError
from onnxtools.render import json_output, versions
from onnxtools.versions.lookup import VersionMatch, map_version, of_release
from onnxtools.versions.onnx_releases import release_map

EXAMPLES = (
    "onnxtools map-version 7 13",
    "onnxtools map-version model.onnx --verbose",
    "onnxtools map-version --release 1.16",
    "onnxtools map-version --list",
)
_INTEGER = re.compile(r"-?[0-9]{1,19}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", nargs="*", metavar="IR OPSET | MODEL", help="two version numbers, or a model file")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--release", metavar="VERSION", help="show the versions of an ONNX release, such as 1.16")
    mode.add_argument("--list", action="store_true", help="show every release")
    mode.add_argument("--update", action="store_true", help="refresh the map from ONNX's Versioning.md on GitHub")
    parser.add_argument("--source", metavar="URL|FILE", help="where --update reads Versioning.md instead")
    parser.add_argument("-v", "--verbose", action="store_true", help="add the oldest ONNX Runtime release that fits")
    parser.add_argument("-j", "--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    if args.source is not None and not args.update:
        raise OnnxToolsError("--source says where --update reads from. Add --update.")
    if bool(args.subject) == (args.list or args.update or args.release is not None):
        raise OnnxToolsError("give one of: IR OPSET (as in `7 13`), a model file, --release, --list or --update.")
    if args.update:
        return _update(args)
    if args.list:
        return _list(args)
    found = _look_up(args.subject) if args.subject else map_version(release=args.release)
    warn(found.warnings)
    if args.json:
        print(json_output.document(versions.match_json(found), found.warnings))
    else:
        print_lines(versions.match_lines(found, reverse=not args.subject, verbose=args.verbose))
    if found.release is None:
        note(versions.miss_note(found, release_map().releases[-1]))
        return 1
    return 0


def _look_up(subject: list[str]) -> VersionMatch:
    numbers = [int(word) for word in subject if _INTEGER.fullmatch(word)]
    if len(subject) == len(numbers) == 2:
        return map_version(ir_version=numbers[0], opset=numbers[1])
    if len(subject) == 1 and not re.fullmatch(r"[0-9][0-9.]*", subject[0]):
        return map_version(subject[0])
    raise OnnxToolsError(
        f"expected two whole numbers (IR OPSET) or one model file, not {' '.join(subject)!r}. "
        "For a release, use --release."
    )


def _list(args: argparse.Namespace) -> int:
    table = release_map()
    warn(table.warnings)
    matches = [of_release(table, release) for release in table.releases]
    if args.json:
        print(json_output.document({"releases": versions.list_json(matches)}, table.warnings))
    else:
        print_lines(versions.list_lines(matches))
    return 0


def _update(args: argparse.Namespace) -> int:
    from onnxtools.versions.refresh import update_version_map

    update = update_version_map() if args.source is None else update_version_map(source=args.source)
    warn(update.warnings, args.source)
    if args.json:
        print(json_output.document(versions.update_json(update), update.warnings))
    else:
        print_lines(versions.update_lines(update))
    return 0
