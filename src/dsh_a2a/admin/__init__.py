"""The operator's side: one set of operations, which the CLI, the panel and the chat command all use."""
