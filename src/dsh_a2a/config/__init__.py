"""The config file and the credentials that it names."""
