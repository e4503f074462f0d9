import onnxruntime
import pytest


@pytest.fixture
def outputs_of():
    """Run a model file as a user would, with onnxruntime's defaults."""

    def outputs_of(path, **feeds):
        return onnxruntime.InferenceSession(str(path)).run(None, feeds)

    return outputs_of


@pytest.fixture
def edit(tmp_path):
    """`edit_model` into the test's folder, unverified unless a test asks for it."""
    from onnxtools.edit.converting import edit_model

    def edit(path, **options):
        return edit_model(path, **{"output_dir": tmp_path / "out", "verify": False, **options})

    return edit
