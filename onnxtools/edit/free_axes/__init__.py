"""Freeing an axis of the inputs that the model fixes, such as the height of an image or the length of a text."""
