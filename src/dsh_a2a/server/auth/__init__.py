"""Who a caller is, by a token or a JWT."""
