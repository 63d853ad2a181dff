ALTER TABLE tokens ADD COLUMN expires_at DOUBLE PRECISION;

-- Who answered, cancelled or resumed a run.
CREATE TABLE run_actions (
    run {integer} NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    path TEXT
);

CREATE INDEX run_actions_by_run ON run_actions (run, at);

-- The nodes of a stopped run whose threads go on. Their process renews `seen_until` until they end.
CREATE TABLE stragglers (run_id TEXT NOT NULL, path TEXT NOT NULL, seen_until DOUBLE PRECISION NOT NULL);

-- A schedule that is no longer in force is kept, so that it comes back as it was left.
ALTER TABLE triggers ADD COLUMN retired {integer} NOT NULL DEFAULT 0;

ALTER TABLE triggers ADD COLUMN earlier_zones TEXT NOT NULL DEFAULT '';
