-- What each entry of the audit trail is found by: its kind, and each peer and agent that it concerns.
CREATE TABLE audit_tags (
    tag $key NOT NULL,
    at $int NOT NULL,
    entry $int NOT NULL,
    PRIMARY KEY (tag, at, entry)
) $clustered;
CREATE INDEX audit_tags_by_entry ON audit_tags (entry);

-- The server tags the entries that are stored already.
ALTER TABLE audit ADD COLUMN tagged $int NOT NULL DEFAULT 0;
CREATE INDEX audit_untagged ON audit (n) WHERE tagged = 0;

-- How often a refusal has come again since its entry was written.
ALTER TABLE audit ADD COLUMN repeats $int NOT NULL DEFAULT 0;
