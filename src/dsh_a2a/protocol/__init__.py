"""A2A 1.0 and 0.3 as data. Nothing in this package does I/O."""
