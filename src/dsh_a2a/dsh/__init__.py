"""The `session` and `subagent` executors: DSH processes, their jails, and all that passes in and out of them."""
