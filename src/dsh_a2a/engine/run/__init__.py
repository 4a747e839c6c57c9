"""One run of a task: driving its executor, and committing what it yields."""
