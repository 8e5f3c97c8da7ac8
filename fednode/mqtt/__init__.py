"""Drives roles over paho, and starts Mosquitto."""
