"""What a model is run on: the samples that the user gives, and generated ones."""
