"""One DSH process: its patch, how it is started, and what it keeps on disk."""
