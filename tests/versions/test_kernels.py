import onnxruntime
import pytest
from onnxruntime.capi import _pybind_state

from onnxtools.versions import kernels
from onnxtools.versions.runtime_releases import runtime_releases


def test_every_release_from_1_16_on_is_measured():
    names = [each.release for each in runtime_releases()]
    assert list(kernels.measured_releases()) == names[names.index("1.16") :]


def test_an_opset_selects_the_newest_version_up_to_it():
    assert [kernels.schema("1.16", "", "Add", opset).since for opset in (6, 7, 12, 13, 19)] == [6, 7, 7, 13, 14]


def test_absent_and_deprecated_operators_have_no_schema():
    assert kernels.schema("1.20", "", "Gelu", 19) is None
    assert kernels.schema("1.20", "", "Upsample", 9).kernels
    assert kernels.schema("1.20", "", "Upsample", 10) is None
    assert kernels.schema("1.20", "", "Nonsense", 20) is None


def test_the_table_has_every_float32_kernel_of_the_installed_runtime():
    release = onnxruntime.__version__.rpartition(".")[0]
    if release not in kernels.measured_releases():
        pytest.skip("the installed onnxruntime is newer than the table")
    compared = 0
    for kernel in _pybind_state.get_all_opkernel_def():
        if kernel.domain or "tensor(float)" not in kernel.type_constraints.get("T", ()):
            continue
        first = kernel.version_range[0]
        schema = kernels.schema(release, "", kernel.op_name, first)
        if schema and schema.since == first:
            assert any("float32" in each["T"] for each in schema.kernels), kernel.op_name
            compared += 1
    assert compared > 300
