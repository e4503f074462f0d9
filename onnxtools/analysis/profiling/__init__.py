"""`profile`: where the time of a real run goes."""
