ALTER TABLE runs ADD COLUMN queue_priority {integer} NOT NULL DEFAULT 0;

CREATE INDEX runs_in_line ON runs (state, queue_priority DESC, num) WHERE ended_at IS NULL;

DROP INDEX runs_unfinished;
