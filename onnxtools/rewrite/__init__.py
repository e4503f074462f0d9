"""The draft of a model, and the one editor that changes its graphs."""
