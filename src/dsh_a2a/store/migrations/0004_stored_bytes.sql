-- What each task counts against its peer's disk quota: its rows, and the files that it has delivered by URL.
ALTER TABLE tasks ADD COLUMN stored_bytes $int NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN file_bytes $int NOT NULL DEFAULT 0;
-- The sum of both over the account's tasks.
ALTER TABLE accounts ADD COLUMN stored_bytes $int NOT NULL DEFAULT 0;

UPDATE tasks SET stored_bytes = 512 + length(origin) + length(head)
    + coalesce((SELECT length(messages) FROM histories WHERE task = tasks.n), 0)
    + coalesce((SELECT length(body) FROM artifacts WHERE task = tasks.n), 0)
    + coalesce((SELECT sum(length(detail)) FROM notes WHERE task = tasks.n), 0)
    + coalesce((SELECT sum(length(config)) FROM webhooks WHERE task = tasks.n), 0);
UPDATE accounts SET stored_bytes = coalesce((SELECT sum(stored_bytes) FROM tasks WHERE account = accounts.n), 0);
