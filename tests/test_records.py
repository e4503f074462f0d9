import copy
import dataclasses
import pickle

import pytest

from onnxtools.records import record, replace


@record()
class Point:
    x: int
    y: int = 0
    _note: str = ""


@record(eq=False)
class Thing:
    name: str


def test_a_record_is_a_value_without_its_private_fields():
    assert Point(1, 2, "a") == Point(x=1, y=2) != Point(1)
    assert len({Point(1, 2, "a"), Point(1, 2), Point(2, 1)}) == 2
    assert repr(Point(1, _note="a")) == "Point(x=1, y=0)"
    assert Point(1, 2) != (1, 2)
    assert Thing("a") != Thing("a")


def test_it_is_read_only():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(AttributeError):
        del Point(1).x


def test_it_copies_and_pickles_whole():
    point = Point(1, 2, "a")
    assert pickle.loads(pickle.dumps(point))._note == copy.deepcopy(point)._note == replace(point, y=3)._note == "a"


def test_the_functions_of_dataclasses_take_it():
    assert dataclasses.is_dataclass(Point)
    assert dataclasses.replace(Point(1, 2), y=5) == Point(1, 5)
    assert dataclasses.asdict(Point(1, 2)) == {"x": 1, "y": 2, "_note": ""}
