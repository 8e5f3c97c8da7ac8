"""Data sources and partitions."""
