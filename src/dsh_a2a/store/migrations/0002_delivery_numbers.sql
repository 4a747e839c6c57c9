-- How many numbers a webhook's posts have used up. The next post, and each repeat of it, carries this plus one.
ALTER TABLE webhooks ADD COLUMN numbered $int NOT NULL DEFAULT 0;
