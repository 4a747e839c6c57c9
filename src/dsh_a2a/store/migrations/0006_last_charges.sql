-- The newest charge that each process has stored for an account, so that one which is sent again is not counted again.
CREATE TABLE last_charges (
    account $int NOT NULL,
    sender $int NOT NULL, -- chosen at random by the process
    number $int NOT NULL,
    day $int NOT NULL,
    PRIMARY KEY (account, sender)
) $clustered;
