"""Every operator that we know. Importing this module imports all the families."""

import importlib
import pkgutil

from onnxtools.model import Node
from onnxtools.operators import families
from onnxtools.operators.registry import OPERATORS, Operator

for _family in pkgutil.iter_modules(families.__path__):
    importlib.import_module(f"{families.__name__}.{_family.name}")


def find_operator(node: Node) -> Operator | None:
    return OPERATORS.get((node.domain, node.op_type))
