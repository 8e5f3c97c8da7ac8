"""Makes and runs a secured Mosquitto: its certificates, its access rules, and the credentials of its users."""
