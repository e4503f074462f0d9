"""What `create` writes."""
