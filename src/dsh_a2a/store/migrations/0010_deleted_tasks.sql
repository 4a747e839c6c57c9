-- All that the overview needs of a task that has been deleted, for as long as a period of it can reach back.
CREATE TABLE deleted_tasks (
    account $int NOT NULL,
    state $int NOT NULL,
    updated $int NOT NULL,
    n $int NOT NULL,
    created $int NOT NULL,
    PRIMARY KEY (account, state, updated, n)
) $clustered;

-- Its `stored_bytes` include its words in the search index.
ALTER TABLE tasks ADD COLUMN words_charged $int NOT NULL DEFAULT 0;
