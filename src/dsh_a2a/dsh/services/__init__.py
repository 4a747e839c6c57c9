"""Services: HTTP servers that a jail reaches as `http://<name>.a2a/`, while the host holds their credentials."""
