-- How many tasks ended in each slot of time, and how long they took. Each task is counted in slots of several widths.
CREATE TABLE outcomes (
    account $int NOT NULL, -- 0 for all accounts together
    width $int NOT NULL,
    at $int NOT NULL, -- when the slot starts
    state $int NOT NULL,
    band $int NOT NULL, -- the range that their durations lie in
    tasks $int NOT NULL,
    ms $int NOT NULL, -- the sum of their durations
    PRIMARY KEY (account, width, at, state, band)
) $clustered;

-- At most one row: `outcomes` holds the tasks that ended before this time, and no others.
CREATE TABLE outcomes_progress (
    ended_before $int NOT NULL
);

CREATE INDEX contexts_by_time ON contexts (account, updated, id);

-- A refusal's number among its actor's. An entry that has none, as all those stored so far, is never crowded out.
ALTER TABLE audit ADD COLUMN refusal $int;
CREATE INDEX audit_refusals ON audit (actor, refusal) WHERE refusal IS NOT NULL;
