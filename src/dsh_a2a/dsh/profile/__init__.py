"""DSH's own configuration: the unpacked install, presets, and the patch that makes a runtime."""
