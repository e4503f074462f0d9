"""Looking into a graph: typed listings, lookup by name, and what its pictures show."""
