"""What we know of each operator."""
