"""DSH's own configuration: its unpacked install, its presets, and our rows in the user's profile."""
