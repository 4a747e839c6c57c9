"""One run on DSH: its session, its prompt, its tool calls and its outcome."""
