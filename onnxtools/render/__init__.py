"""Text, JSON, CSV, HTML and graph forms of the results."""
