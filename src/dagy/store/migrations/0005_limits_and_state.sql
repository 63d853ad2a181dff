-- Each limit as it was used last.
CREATE TABLE limits (
    org TEXT NOT NULL,
    name TEXT NOT NULL,
    concurrency {integer},
    rate TEXT,
    PRIMARY KEY (org, name)
);

-- A pool is the places of one limit and key: either those of its concurrency, or those of its rate.
-- A place is held while the run's owner with that token lives, or else until the time given.
CREATE TABLE limit_holders (
    pool TEXT NOT NULL,
    run {integer} NOT NULL,
    path TEXT NOT NULL,
    token {integer},
    held_until DOUBLE PRECISION,
    seconds DOUBLE PRECISION,  -- a rate's window
    PRIMARY KEY (pool, run, path)
) {keyed};

CREATE TABLE limit_waiters (
    turn {serial},
    pool TEXT NOT NULL,
    run {integer} NOT NULL,
    path TEXT NOT NULL,
    places {integer} NOT NULL,
    seconds DOUBLE PRECISION,
    lane {integer} NOT NULL,  -- 0 for work inside something that holds a place, which goes first
    UNIQUE (run, path, pool)
);

CREATE INDEX limit_waiters_in_line ON limit_waiters (pool, lane, turn);

-- The places of a rate that are spent.
CREATE TABLE limit_uses (pool TEXT NOT NULL, spent_until DOUBLE PRECISION NOT NULL);

CREATE INDEX limit_uses_by_time ON limit_uses (pool, spent_until);

CREATE TABLE flow_state (
    org TEXT NOT NULL,
    environment TEXT NOT NULL,
    flow TEXT NOT NULL,
    key TEXT NOT NULL,
    value {bytes} NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    run TEXT,  -- that wrote it, unless a person did
    origin TEXT,  -- the first run of that run's chain of reruns
    earlier {bytes},  -- the value before that chain wrote any
    PRIMARY KEY (org, environment, flow, key)
);
