-- Times are milliseconds since 1970, states are the numbers of a2a.proto, and blobs hold JSON unless said otherwise.

-- A row for each live server. Its epoch is never used again, so deleting the row takes away all that it owned.
CREATE TABLE replicas (
    epoch $serial_never_reused,
    name TEXT NOT NULL,
    started $int NOT NULL,
    expires $int NOT NULL
);

-- A row for each (agent, peer). Every write locks its account first; no other lock is needed.
CREATE TABLE accounts (
    n $serial,
    agent $key NOT NULL,
    peer $key NOT NULL,
    figures $blob NOT NULL,
    UNIQUE (agent, peer)
);

CREATE TABLE contexts (
    account $int NOT NULL,
    id $key NOT NULL,
    owner $int NOT NULL, -- the epoch of the replica that runs its tasks
    turns $int NOT NULL, -- messages accepted
    tasks $int NOT NULL,
    updated $int NOT NULL,
    memory $blob,
    PRIMARY KEY (account, id)
) $clustered;
CREATE INDEX contexts_emptied ON contexts (account) WHERE tasks = 0;

CREATE TABLE tasks (
    n $serial,
    id $key NOT NULL UNIQUE,
    account $int NOT NULL,
    context $key NOT NULL,
    state $int NOT NULL,
    created $int NOT NULL,
    updated $int NOT NULL, -- the status timestamp
    seq $int NOT NULL, -- the last event that changed this row
    turn $int NOT NULL, -- its place in the context's queue
    canceling $int NOT NULL DEFAULT 0,
    approval $blob, -- what waits for the operator
    verdict $blob,
    origin $blob NOT NULL,
    head $blob NOT NULL -- the Task without history and artifacts
);
CREATE INDEX tasks_by_state ON tasks (account, state, updated, n);
CREATE INDEX tasks_by_context ON tasks (account, context, updated, n);
-- A context runs one task at a time.
CREATE UNIQUE INDEX tasks_running ON tasks (account, context) WHERE state IN (2, 8);

-- Large values stand apart, so that a change of state does not rewrite them.
CREATE TABLE histories (
    task $int PRIMARY KEY,
    receipts $blob NOT NULL, -- the fingerprints of its messages, end to end
    messages $blob NOT NULL -- one to a line
);

CREATE TABLE artifacts (
    task $int PRIMARY KEY,
    seq $int NOT NULL, -- the last event folded in
    body $blob NOT NULL
);

CREATE TABLE events (
    task $int NOT NULL,
    seq $int NOT NULL,
    state $int, -- the state it leaves the task in; NULL if it holds chunks only
    frames $blob NOT NULL, -- one StreamResponse to a line
    PRIMARY KEY (task, seq)
);

CREATE TABLE receipts (
    account $int NOT NULL,
    fingerprint $blob NOT NULL,
    task $int NOT NULL,
    PRIMARY KEY (account, fingerprint)
) $clustered;

-- The operator's timeline of a task.
CREATE TABLE notes (
    n $serial,
    task $int NOT NULL,
    at $int NOT NULL,
    kind TEXT NOT NULL,
    detail $blob NOT NULL
);
CREATE INDEX notes_by_task ON notes (task, n);

-- The push outbox: a webhook is owed the events after `delivered`, up to `head`.
CREATE TABLE webhooks (
    n $serial_never_reused,
    task $int NOT NULL,
    id $key NOT NULL,
    account $int NOT NULL,
    head $int NOT NULL,
    delivered $int NOT NULL,
    upto $int NOT NULL DEFAULT 0, -- the end of a delivery that is partly done
    posted $int NOT NULL DEFAULT 0, -- how many of that delivery's posts succeeded
    owner $int NOT NULL DEFAULT 0,
    due $int NOT NULL DEFAULT 0,
    attempts $int NOT NULL DEFAULT 0, -- failures in a row
    abandoned $int NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT '',
    config $blob NOT NULL, -- holds the receiver's credentials
    UNIQUE (task, id)
);
CREATE INDEX webhooks_owed ON webhooks (due) WHERE head > delivered AND abandoned = 0;

CREATE TABLE usage (
    day $int NOT NULL, -- days since 1970, UTC
    agent $key NOT NULL,
    peer $key NOT NULL,
    input_tokens $int NOT NULL,
    output_tokens $int NOT NULL,
    PRIMARY KEY (day, agent, peer)
);

CREATE TABLE audit (
    n $serial,
    at $int NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail $blob NOT NULL
);
CREATE INDEX audit_by_time ON audit (at);

-- What replicas must agree on, such as the keys that sign cards.
CREATE TABLE shared (
    name TEXT PRIMARY KEY,
    value $blob NOT NULL
);
