-- Usage is kept by model, with its cost. Calls that had no price have a row of their own.
ALTER TABLE usage RENAME TO earlier_usage;

CREATE TABLE usage (
    day $int NOT NULL, -- days since 1970, UTC
    agent $key NOT NULL,
    peer $key NOT NULL,
    model $key NOT NULL, -- empty where it was not recorded
    priced $int NOT NULL, -- if 0, the cost is unknown
    input_tokens $int NOT NULL, -- all of them, the two cached kinds included
    output_tokens $int NOT NULL,
    cached_input_tokens $int NOT NULL,
    cache_write_tokens $int NOT NULL,
    -- The cost is the sum of these two. One column could not be both exact and large enough for every currency.
    cost_millionths $int NOT NULL,
    cost_trillionths $int NOT NULL,
    PRIMARY KEY (day, agent, peer, model, priced)
);

INSERT INTO usage SELECT day, agent, peer, '', 0, input_tokens, output_tokens, 0, 0, 0, 0 FROM earlier_usage;
DROP TABLE earlier_usage;

CREATE INDEX usage_by_peer ON usage (peer, day);
