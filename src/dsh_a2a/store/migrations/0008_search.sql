-- How far each background job has come through the ended tasks, in the order of (updated, n).
CREATE TABLE progress (
    job TEXT PRIMARY KEY,
    updated $int NOT NULL,
    task $int NOT NULL,
    position $int NOT NULL, -- the next one in the search index
    revision $int NOT NULL -- grows whenever what the job has read may have changed
);

-- A slot of time is now one row, however many tasks ended in it. The server counts them anew.
DROP TABLE outcomes_progress;
DROP TABLE outcomes;
CREATE TABLE outcomes (
    agent $key NOT NULL, -- empty for all agents together
    peer $key NOT NULL, -- empty for all peers together
    width $int NOT NULL,
    at $int NOT NULL, -- when the slot starts
    counts $blob NOT NULL, -- a packed number
    PRIMARY KEY (agent, peer, width, at)
) $clustered;
CREATE INDEX outcomes_by_time ON outcomes (width, at);

-- The ended tasks that the search index holds, numbered in the order of (updated, task).
CREATE TABLE search_tasks (
    position $int PRIMARY KEY,
    updated $int NOT NULL,
    task $int NOT NULL,
    deleted $int NOT NULL DEFAULT 0, -- the task is gone, and its words are still to be taken out
    labels $blob NOT NULL, -- the words that stand for its id, agent, peer and state
    asked $blob NOT NULL -- UTF-8 text
);
CREATE UNIQUE INDEX search_tasks_by_time ON search_tasks (updated, task);
CREATE INDEX search_tasks_deleted ON search_tasks (position) WHERE deleted = 1;

CREATE TABLE search_words (
    block $int NOT NULL, -- of consecutive positions
    word $key NOT NULL,
    tasks $blob NOT NULL, -- a packed number, with a bit for each position of the block that has the word
    PRIMARY KEY (block, word)
) $clustered;

CREATE INDEX webhooks_failing ON webhooks (task) WHERE attempts > 0 OR abandoned = 1;
