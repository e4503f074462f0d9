import pytest

from onnxtools import load
from onnxtools.runtime.child import DEFAULT_OPTIONS
from onnxtools.runtime.placement import place
from onnxtools.runtime.session import Runtime, Session
from onnxtools.runtime.target import MissingProviderError, Target

CHAIN = (
    "g (float[{0},8] x) => (float[{0},8] y) {{ a = Relu(x)  same = Identity(a)  b = Hardmax(same)  y = Sigmoid(b) }}"
)


@pytest.fixture(scope="module")
def qnn():
    pytest.importorskip("onnxruntime_qnn")
    with Runtime(Target(provider="QNN")) as runtime:
        yield runtime


@pytest.mark.parametrize("name", ["cpu", " CPU", "CPUExecutionProvider", "cpu-ep", "cpu_execution_provider"])
def test_a_provider_goes_by_any_of_its_spellings(name):
    with Runtime(Target(provider=name)) as runtime:
        assert (runtime.provider, runtime.emulated) == ("CPUExecutionProvider", False)


@pytest.mark.parametrize(("name", "words"), [("DirectML", "`pip install onnxruntime-directml`"), ("nnapi", "Android")])
def test_a_missing_provider_says_how_to_get_it(name, words):
    with pytest.raises(MissingProviderError, match=words), Runtime(Target(provider=name)):
        pass


def test_a_plugin_that_is_broken_is_named(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_odd.py").write_text("raise ImportError('libodd.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingProviderError, match=r"libodd\.so is missing"), Runtime(Target(provider="odd")):
        pass


def test_the_cpu_has_no_partitions(save):
    with Runtime() as runtime:
        placement = place(runtime, load(save(CHAIN.format(1))))
    assert (placement.partitions, placement.taken) == (0, ()) and placement.fallback[-1].label == "y"


def test_unnamed_nodes_are_placed(qnn, save):
    model = load(save(CHAIN.format(1)))
    placement = place(qnn, model)
    assert placement.partitions == 2 and [vertex.label for vertex in placement.taken] == ["a", "y"]
    assert [vertex.label for vertex in placement.fallback] == ["b"]
    assert "not supported" in placement.reasons[placement.fallback[0]]
    with Session(qnn, model, DEFAULT_OPTIONS) as session:
        assert session.fallback_warning is None


def test_a_provider_that_takes_nothing_is_never_silent(qnn, save):
    model = load(save(CHAIN.format("N")))
    assert [vertex.label for vertex in place(qnn, model).fallback] == ["a", "b", "y"]
    with Session(qnn, model, DEFAULT_OPTIONS) as session:
        assert "took none" in session.fallback_warning


def test_a_backend_that_does_not_load_is_an_error(qnn):
    target = Target(provider="qnn", provider_options={"backend_path": "absent.so"})
    with pytest.raises(MissingProviderError, match=r"did not start: .*absent\.so"), Runtime(target):
        pass
