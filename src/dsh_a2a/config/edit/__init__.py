"""Writing the config and the credentials file."""
