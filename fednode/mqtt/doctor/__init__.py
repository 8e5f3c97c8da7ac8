"""Checks whether a broker can carry a federation."""

from fednode.mqtt.doctor.checks import Finding, examine

__all__ = ["Finding", "examine"]
