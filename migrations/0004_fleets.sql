-- A worker holds its job until then, and renews that while it lives.
ALTER TABLE traces ADD COLUMN lease_us BIGINT NOT NULL DEFAULT 0;
-- Thousandths of the file that the job has read.
ALTER TABLE traces ADD COLUMN progress BIGINT NOT NULL DEFAULT 0;
-- PostgreSQL cannot have a long note in an index.
CREATE INDEX traces_by_time ON traces (uploaded_us, id); -- PostgreSQL only

-- One row. The store has the same word, so that a catalogue never cleans up another's blobs.
CREATE TABLE identity (word TEXT PRIMARY KEY);
