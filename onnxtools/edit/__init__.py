"""Making and changing models. Everything here returns data and never prints."""
