"""Git repositories that agents work on: mirrors on the host, and a checkout for each conversation."""
