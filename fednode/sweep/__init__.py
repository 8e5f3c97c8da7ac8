"""Simulates every combination of some settings."""
