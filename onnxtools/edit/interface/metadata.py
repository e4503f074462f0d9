"""The step of `--metadata`."""

from collections.abc import Mapping

from onnxtools.edit.step import Job, Step
from onnxtools.rewrite.pruning import remove
from onnxtools.spelling import nearest_hint


class SetMetadata(Step):
    name, changes_nodes = "metadata", False

    def __init__(self, entries: Mapping[str, str]) -> None:
        """An empty value removes its entry."""
        self._entries = entries

    def apply(self, job: Job) -> str:
        stored = job.draft.proto.metadata_props
        keys = [entry.key for entry in stored]
        remove(stored, [key in self._entries for key in keys])
        changes = []
        for key, value in self._entries.items():
            if value:
                stored.add(key=key, value=value)
                changes.append(f"set {key}")
            elif key in keys:
                changes.append(f"removed {key}")
            else:
                job.warnings.append(f"there is no metadata {key!r} to remove.{nearest_hint(key, keys)}".rstrip("."))
        return f"Metadata: {', '.join(changes) or 'unchanged'}"
