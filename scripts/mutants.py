"""Copies of models with one seeded change each, of the kinds that a faulty exporter or a hand edit makes."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from onnxtools.formats.skeleton import iter_graphs

_TYPES = ("FLOAT", "FLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL")
_WORDS = {
    "auto_pad": "SAME SAME_UPPER SAME_LOWER VALID NOTSET valid",
    "mode": "linear bilinear cubic bicubic nearest constant reflect edge wrap DCR CRD avg max Linear",
    "padding_mode": "zeros border reflection reflect",
    "coordinate_transformation_mode": "half_pixel asymmetric align_corners tf_crop_and_resize output_half_pixel other",
    "nearest_mode": "floor ceil round_prefer_floor round",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller fit",
    "direction": "forward reverse bidirectional LEFT RIGHT left",
    "reduction": "none add mul max min sum mean",
    "approximate": "none tanh fast",
    "equation": "ij->ji ij,jk->ik i,i ij->ijk ...i,...i->... ii->i",
}
_MOST_FROZEN = 16


class Mutator:
    """Each change applies to one node of the model, and does nothing where it has no object."""

    def __init__(self, model: onnx.ModelProto, chance: random.Random) -> None:
        self.model, self.chance = model, chance
        self.graphs = list(iter_graphs(model.graph))
        # Each operator of a large model gets the same chance, however often it occurs.
        by_operator = defaultdict(list)
        for graph in self.graphs:
            for node in graph.node:
                by_operator[node.op_type].append(node)
        self.node = chance.choice(chance.choice(list(by_operator.values())))

    def changes(self) -> list[Callable[[], None]]:
        attributes = [self.alter_attribute, self.add_attribute] * 3 + [self.drop_attribute]
        operands = [self.alter_rank, self.alter_size, self.alter_constant] * 2 + [self.alter_type]
        return [*attributes, *operands, self.alter_inputs, self.alter_outputs, self.alter_opset, self.alter_subgraph]

    def alter_attribute(self) -> None:
        if not self.node.attribute:
            return
        attribute = self.chance.choice(self.node.attribute)
        if attribute.type == AttributeProto.INT:
            attribute.i = self._near(attribute.i)
        elif attribute.type == AttributeProto.FLOAT:
            attribute.f = self.chance.choice([0, -1, 0.5, 2])
        elif attribute.type == AttributeProto.STRING:
            attribute.s = self._word(attribute.name)
        elif attribute.type == AttributeProto.INTS:
            attribute.ints[:] = self._other_list(list(attribute.ints))

    def add_attribute(self) -> None:
        node = self.node
        opset = next((each.version for each in self.model.opset_import if each.domain == node.domain), 1)
        if not defs.has(node.op_type, opset, node.domain):
            return
        known = defs.get_schema(node.op_type, opset, node.domain).attributes
        absent = sorted(known.keys() - {each.name for each in node.attribute})
        if not absent:
            return
        name = self.chance.choice(absent)
        values = {
            AttributeProto.INT: self.chance.choice([-1, 0, 1, 1, 2, 3]),
            AttributeProto.FLOAT: self.chance.choice([0.0, -1.0, 0.5, 2.0]),
            AttributeProto.STRING: self._word(name),
            AttributeProto.INTS: [self.chance.choice([0, 1, 2, 3])] * self.chance.choice([1, 2, 2, 4]),
            AttributeProto.STRINGS: [self.chance.choice(["Tanh", "relu", "Gelu"])] * self.chance.randint(1, 6),
        }
        value = values.get(known[name].type.value)  # type: ignore[attr-defined]
        if value is not None:
            node.attribute.append(helper.make_attribute(name, value))

    def drop_attribute(self) -> None:
        if self.node.attribute:
            self.node.attribute.pop(self.chance.randrange(len(self.node.attribute)))

    def alter_rank(self) -> None:
        name = self._operand()
        for tensor in self._constants(name):
            array = numpy_helper.to_array(tensor)
            array = array[0] if array.ndim and array.size and self.chance.random() < 0.5 else array[None]
            tensor.CopyFrom(numpy_helper.from_array(array[...], tensor.name))
        for stored in self._declared(name):
            if stored.shape.dim and self.chance.random() < 0.6:
                stored.shape.dim.pop(self.chance.choice([0, -1]))
            else:
                stored.shape.dim.add(dim_value=self.chance.choice([1, 2]))

    def alter_size(self) -> None:
        name = self._operand()
        for tensor in self._constants(name):
            array = numpy_helper.to_array(tensor)
            if array.ndim and array.size:
                axis = self.chance.randrange(array.ndim)
                kept = range(array.shape[axis] + self.chance.choice([-1, 1]))
                tensor.CopyFrom(numpy_helper.from_array(array.take(kept, axis, mode="wrap"), tensor.name))
        for stored in self._declared(name):
            if stored.shape.dim:
                dim = self.chance.choice(stored.shape.dim)
                dim.dim_value = max(1, self._near(dim.dim_value))

    def alter_constant(self) -> None:
        for tensor in self._constants(self._operand()):
            array = numpy_helper.to_array(tensor).copy()
            if 0 < array.size <= _MOST_FROZEN and array.dtype.name in ("int64", "int32", "float32"):
                array.flat[self.chance.randrange(array.size)] = self.chance.choice([-2, -1, 0, 1, 2, 3, 7])
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def alter_type(self) -> None:
        for stored in self._declared(self.chance.choice([self._operand(), *self.node.output])):
            stored.elem_type = getattr(TensorProto, self.chance.choice(_TYPES))

    def alter_inputs(self) -> None:
        inputs, how = self.node.input, self.chance.choice(["drop", "omit", "add", "swap"])
        if how == "add":
            inputs.append(self._operand())
        elif inputs and how == "drop":
            inputs.pop()
        elif inputs and how == "omit":
            inputs[self.chance.randrange(len(inputs))] = ""
        elif inputs:
            inputs[self.chance.randrange(len(inputs))] = self._operand()

    def alter_outputs(self) -> None:
        self.node.output.append(self.chance.choice(["", "one_more"]))

    def alter_opset(self) -> None:
        for each in self.model.opset_import:
            if each.domain == "":
                each.version = self.chance.randint(7, 24)

    def alter_subgraph(self) -> None:
        if len(self.graphs) == 1:
            return
        graph = self.chance.choice(self.graphs[1:])
        values = self.chance.choice([graph.input, graph.output])
        if values and self.chance.random() < 0.5:
            values.pop()
        else:
            values.append(helper.make_tensor_value_info("one_more", TensorProto.FLOAT, [1]))
            if values is graph.output:
                graph.node.append(helper.make_node("Constant", [], ["one_more"], value_floats=[1.0]))

    def _near(self, number: int) -> int:
        return self.chance.choice([number + 1, number - 1, number * 2, -1, 0, 1, 2, 5])

    def _word(self, attribute: str) -> bytes:
        return self.chance.choice(_WORDS.get(attribute, "other").split()).encode()

    def _other_list(self, numbers: list[int]) -> list[int]:
        how = self.chance.random()
        if how < 0.2 or not numbers:
            return [*numbers, 1]
        if how < 0.4:
            return numbers[:-1]
        position = self.chance.randrange(len(numbers))
        numbers[position] = self._near(numbers[position])
        return numbers

    def _operand(self) -> str:
        return self.chance.choice(self.node.input or [""])

    def _constants(self, name: str) -> Iterator[TensorProto]:
        for graph in self.graphs:
            tensors = [tensor for tensor in graph.initializer if tensor.name == name]
            for node in graph.node:
                if node.op_type == "Constant" and node.output[0] == name:
                    tensors += [each.t for each in node.attribute if each.HasField("t")]
            yield from (tensor for tensor in tensors if tensor.data_type != TensorProto.STRING)

    def _declared(self, name: str) -> Iterator[onnx.TypeProto.Tensor]:
        for graph in self.graphs:
            for value in (*graph.input, *graph.output, *graph.value_info):
                if value.name == name and value.type.HasField("tensor_type"):
                    yield value.type.tensor_type


def freeze_settings(model: onnx.ModelProto, folder: Path) -> None:
    """An operator test feeds its axes, shapes and scales. Make constants of them, as they are in an export."""
    for position in reversed(range(1, len(model.graph.input))):
        value, recorded = model.graph.input[position], folder / "test_data_set_0" / f"input_{position}.pb"
        if not recorded.exists() or not value.type.HasField("tensor_type"):
            continue
        tensor = onnx.load_tensor(recorded)
        if len(tensor.dims) <= 1 and sum(tensor.dims) <= _MOST_FROZEN and model.ir_version >= 4:
            tensor.name = value.name
            model.graph.initializer.append(tensor)
            model.graph.input.pop(position)


def lower_stamps(model: onnx.ModelProto) -> None:
    """The oldest opset from 18 on that defines each node in the same way lets more releases judge the model."""
    nodes = [node for graph in iter_graphs(model.graph) for node in graph.node if not node.domain]
    for opset in model.opset_import:
        if opset.domain == "" and all(defs.has(node.op_type, opset.version) for node in nodes):
            versions = [defs.get_schema(node.op_type, opset.version).since_version for node in nodes]
            opset.version = min(opset.version, max([18, *versions]))
            if opset.version <= 20:
                model.ir_version = min(model.ir_version, 9)


def write_mutants(sources: Sequence[Path], count: int, seed: int, folder: Path) -> list[Path]:
    """Each operator is picked equally often, however many tests it has. Files that are there already stay."""
    folder.mkdir(parents=True, exist_ok=True)
    families = defaultdict(list)
    for path in sources:
        nodes = onnx.load(path, load_external_data=False).graph.node
        if nodes:
            families[nodes[-1].op_type if len(nodes) <= 2 else path.name].append(path)
    paths = [folder / f"{seed}-{number}.onnx" for number in range(count)]
    for path in paths:
        chance = random.Random(path.stem)
        while not path.exists():
            _try_one(chance.choice(chance.choice(list(families.values()))), path, chance)
    return paths


def _try_one(source: Path, target: Path, chance: random.Random) -> None:
    model = onnx.load(source)
    freeze_settings(model, source.parent)
    lower_stamps(model)
    before = model.SerializeToString()
    mutator = Mutator(model, chance)
    change = chance.choice(mutator.changes())
    change()
    if model.SerializeToString() != before:
        model.doc_string = f"{source.parent.name}/{source.stem}: {change.__name__} at {mutator.node.op_type}"
        onnx.save(model, target)
