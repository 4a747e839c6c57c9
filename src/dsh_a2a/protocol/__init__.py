"""A2A 1.0 as data. Nothing in this package does I/O."""
