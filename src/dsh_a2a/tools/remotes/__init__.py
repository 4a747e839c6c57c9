"""Remote skills as tools. `delegation` runs them; `toolbox` and `mcp` are its two doors."""
