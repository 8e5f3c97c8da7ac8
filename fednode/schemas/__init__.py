"""Pydantic models of the configuration, the messages and a run's records."""
