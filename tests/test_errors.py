import pickle

import numpy as np
import onnx
import pytest

from onnxtools.errors import WeightsError
from onnxtools.formats.loader import load


def test_a_weights_error_keeps_its_cause_and_remedy_through_pickle(save):
    model = onnx.load(save("g (float[2] x) => (float[2] y) { y = Add(x, w) }"))
    tensor = onnx.numpy_helper.from_array(np.ones(2, np.float32), "w")
    onnx.external_data_helper.set_external_data(tensor, "v1. final.data")
    tensor.ClearField("raw_data")
    model.graph.initializer.append(tensor)
    with pytest.raises(WeightsError) as caught:
        load(save(model)).graph.initializers[0].numpy()
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.cause == "can't read tensor 'w': weight file 'v1. final.data' is missing"
    assert error.remedy.startswith("Put it there") and str(error) == f"{error.cause}. {error.remedy}"
