"""Tables that ship in the wheel as `onnxtools.data`."""
