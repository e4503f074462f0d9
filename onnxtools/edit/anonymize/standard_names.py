"""The names that ONNX and ONNX Runtime define. They are the only text that an anonymized model keeps."""

from collections import defaultdict
from functools import cache

from onnx import defs

from onnxtools.errors import OnnxToolsError
from onnxtools.formats.installed_onnx import UPGRADE, newest_opset
from onnxtools.model import Model, Node, canonical_domain
from onnxtools.versions import kernels


def require_known_names(model: Model) -> None:
    """In an opset that the installed onnx lacks, an unknown name may be ONNX's own, which must not be renamed."""
    functions = {(function.domain, function.name) for function in model.functions}
    for domain in ("", "ai.onnx.ml"):
        opset = model.opsets.get(domain, 0)
        if opset <= newest_opset(domain):
            continue
        for graph in model.iter_graphs():
            for node in graph.nodes:
                if node.domain == domain and (domain, node.op_type) not in functions and not _is_known(node):
                    raise OnnxToolsError(
                        f"{model.path}: the installed onnx lacks {node.op_type} as it is in opset {opset}, "
                        f"and can't tell which of its names must stay. {UPGRADE}."
                    )


def _is_known(node: Node) -> bool:
    if not is_public(node.domain, node.op_type):
        return False
    return all(is_public_attribute(node.domain, node.op_type, name) for name in node.attributes)


@cache
def is_public_domain(domain: str) -> bool:
    return canonical_domain(domain) in kernels.domains() or domain in defs.C.schema_version_map()


def is_public(domain: str, op_type: str) -> bool:
    domain = canonical_domain(domain)
    return (domain, op_type) in _onnx_attributes() or kernels.has_operator(domain, op_type)


@cache
def is_public_attribute(domain: str, op_type: str, name: str) -> bool:
    """Whether any version of the operator has it."""
    domain = canonical_domain(domain)
    if name in _onnx_attributes().get((domain, op_type), ()):
        return True
    for release in kernels.measured_releases():
        for opset in (1, defs.onnx_opset_version()):
            schema = kernels.schema(release, domain, op_type, opset)
            if schema and schema.attributes and name in schema.attributes.kinds:
                return True
    return False


@cache
def _onnx_attributes() -> dict[tuple[str, str], set[str]]:
    attributes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for schema in defs.get_all_schemas_with_history():
        attributes[schema.domain, schema.name].update(schema.attributes)
    return dict(attributes)
