"""MCP servers as tools. `catalog` knows what each offers, `sessions` connects the peers, and `toolbox` makes the calls.

Only `connection` imports the MCP SDK, which is slow to load, so a server with no MCP servers never pays for it.
"""
