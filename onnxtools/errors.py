"""The errors that onnxtools raises. A message names the file, the cause and the remedy in a line or two."""


class OnnxToolsError(Exception):
    """Bad usage or unusable input: the base of every error here, and exit code 2 on the command line."""


class LoadError(OnnxToolsError):
    """The file can't be read as a model."""


class WeightsError(OnnxToolsError):
    """A tensor's bytes are needed, but they are missing, short or of a type that can't be decoded."""
