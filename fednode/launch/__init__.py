"""Starts runs. The command line and the Python API are both thin layers over this."""
