"""Tasks from admission to their end. The engine imports no web framework and no database driver."""
