"""The two databases, each behind the interface in `database`."""
