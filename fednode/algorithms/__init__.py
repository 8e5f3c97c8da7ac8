"""Array mathematics, sampling and topologies."""
