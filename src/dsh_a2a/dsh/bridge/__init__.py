"""The connection between the host and the bridge plugin inside DSH."""
