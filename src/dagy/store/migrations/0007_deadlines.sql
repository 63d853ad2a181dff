-- Of a schedule with a deadline: up to when its ticks have been judged, and when the next is to be.
CREATE TABLE deadlines (
    schedule TEXT PRIMARY KEY,
    judged_until DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION
);

CREATE TABLE late_ticks (
    schedule TEXT NOT NULL,
    tick DOUBLE PRECISION NOT NULL,
    org TEXT NOT NULL,
    environment TEXT NOT NULL,
    flow TEXT NOT NULL,
    run_id TEXT NOT NULL,  -- that the tick has, or would have had
    noticed_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (schedule, tick)
);

CREATE INDEX late_ticks_by_notice ON late_ticks (noticed_at);
