"""Runs other A2A frameworks against dsh-a2a, in both directions. `python -m interop --help` says how."""
