"""Who a caller is, by a token or a JWT, and where it calls from."""
