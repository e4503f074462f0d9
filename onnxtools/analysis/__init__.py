"""Questions about a model. Everything here returns data and never prints."""
