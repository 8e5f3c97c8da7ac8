"""Drives roles on a virtual clock."""
