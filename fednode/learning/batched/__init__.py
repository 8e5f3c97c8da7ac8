"""Trains and scores many nodes at once, on stacked weights."""
