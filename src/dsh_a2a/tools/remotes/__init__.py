"""Remote skills as tools. `delegation` runs them, for `toolbox` and for `mcp_server`."""
