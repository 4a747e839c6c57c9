"""One DSH process: what it is started from, how it is started, and what it keeps on disk."""
