import errno

import pytest

from onnxtools import OnnxToolsError, load
from onnxtools.formats.atomic import replacing, write_text


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(errno.ENOSPC, "full"), OnnxToolsError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_leaves_the_old_file_alone(tmp_path, failure, raised):
    target = tmp_path / "out"
    target.write_text("old")
    with pytest.raises(raised), replacing(target) as file:
        file.write(b"half")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_the_input_is_not_written_over_under_another_name(save, tmp_path):
    path = save("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    (tmp_path / "alias").hardlink_to(path)
    with pytest.raises(OnnxToolsError, match="is the input"):
        write_text(tmp_path / "alias", "text", inputs=[load(path)])
