"""Making a model fit to be sent to a stranger."""
