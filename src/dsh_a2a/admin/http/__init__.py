"""The admin listener, which serves the API, the panel and the metrics on loopback."""
