"""Converting a model to float16."""
