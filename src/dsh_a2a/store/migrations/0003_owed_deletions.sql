-- Files that are still to be deleted, written in the commit that deletes the row which named them.
CREATE TABLE deletions (
    n $serial_never_reused,
    account $int NOT NULL,
    owner $int NOT NULL, -- the epoch of the replica that is to do it
    id $key NOT NULL, -- of a task, whose delivered files go, or of a context, whose sessions go
    memory $blob -- a context's; NULL for a task
);
