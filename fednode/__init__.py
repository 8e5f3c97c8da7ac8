"""Federated learning over MQTT."""
