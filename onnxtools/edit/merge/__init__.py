"""Joining two models, so that the outputs of the first feed the inputs of the second."""
