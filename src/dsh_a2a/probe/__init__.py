"""Checks any server against A2A 1.0, from outside. It judges by the spec, and never by what our own server does."""
