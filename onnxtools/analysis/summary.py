"""What `describe` reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from onnxtools.analysis.weights import iter_weight_kinds
from onnxtools.arguments import checked
from onnxtools.formats.digest import digest_of
from onnxtools.formats.loader import ModelSource, as_model
from onnxtools.model import Model
from onnxtools.records import record
from onnxtools.reprs import short_repr
from onnxtools.versions.onnx_releases import release_map


@record()
class Summary:
    """A model's counts. Its versions, inputs, outputs, metadata and weight files are on `model`."""

    model: Model
    opsets: Mapping[str, int]
    """The default domain is "ai.onnx". An ORT file imports every domain there is, so only those in use are kept."""
    onnx_release: str | None
    nodes: int
    operators: Mapping[str, int]
    """In the order of first use."""
    parameters: int
    weight_bytes: int | None
    """None if a tensor of an unknown type doesn't state its size."""
    weight_bytes_by_type: Mapping[str, int | None]
    warnings: tuple[str, ...]

    __repr__ = short_repr


@checked
def describe(model: ModelSource) -> Summary:
    """Count a model's nodes, operators, parameters and weight bytes, without reading a weight."""
    return summarize(as_model(model))


def summarize(model: Model) -> Summary:
    operators = count_operators(model)
    parameters = 0
    sizes: defaultdict[str, list[int | None]] = defaultdict(list)
    for weight, copies in iter_weight_kinds(model):
        nbytes = weight.tensor.nbytes
        sizes[weight.tensor.dtype.name].append(nbytes and nbytes * copies)
        parameters += weight.parameters * copies
    by_type = {name: add_sizes(*each) for name, each in sizes.items()}
    releases = release_map()
    release = releases.match(model.ir_version, model.opsets.get("", 1))
    return Summary(
        model=model,
        opsets=named_opsets(model),
        onnx_release=release.onnx_version if release else None,
        nodes=operators.total(),
        operators=dict(operators),
        parameters=parameters,
        weight_bytes=add_sizes(*by_type.values()),
        weight_bytes_by_type=dict(sorted(by_type.items(), key=lambda entry: -(entry[1] or 0))),
        warnings=(*model.warnings, *releases.warnings),
    )


def count_operators(model: Model) -> Counter[str]:
    brief, digest = digest_of(model)
    counts: Counter[str] = Counter()
    for node in brief.graph.iter_nodes():
        counts[node.operator] += digest.copies.get(node, 1)
    return counts


def named_opsets(model: Model) -> dict[str, int]:
    opsets = model.opsets
    used = {"", *(node.domain for node in model.graph.iter_nodes())} if model.format == "ort" else opsets
    return {domain or "ai.onnx": opsets[domain] for domain in sorted(opsets) if domain in used}


def total_file_bytes(model: Model) -> int:
    """A weight file that is not there counts at the size that the model needs it to have."""
    return model.file_size + sum(file.nbytes for file in model.external_files)


def add_sizes(*sizes: int | None) -> int | None:
    """None if any is unknown."""
    return None if None in sizes else sum(filter(None, sizes))
