ALTER TABLE traces ADD COLUMN note TEXT NOT NULL DEFAULT '';
ALTER TABLE traces ADD COLUMN pinned BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE traces ADD COLUMN index_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traces ADD COLUMN command TEXT NOT NULL DEFAULT '';
-- Hashes the content and the filing, so that a repeated upload is known.
ALTER TABLE traces ADD COLUMN fingerprint TEXT;
-- False where only the largest are in function_totals, so that a missing one is unknown and not zero.
ALTER TABLE traces ADD COLUMN has_all_functions BOOLEAN NOT NULL DEFAULT FALSE;
CREATE UNIQUE INDEX traces_by_fingerprint ON traces (fingerprint);
CREATE INDEX traces_by_project ON traces (project, uploaded_us, id);
-- These two spare lists and searches the wide rows with their summaries.
CREATE INDEX traces_by_size ON traces (project, size_bytes, index_bytes);
CREATE INDEX traces_by_text ON traces (uploaded_us, id, project, status, command, note); -- SQLite only
DROP INDEX traces_by_time;
CREATE INDEX labels_by_value ON labels (key, value, trace);

ALTER TABLE trace_modules ADD COLUMN path TEXT NOT NULL DEFAULT '';
ALTER TABLE symbol_files ADD COLUMN uploaded_us BIGINT NOT NULL DEFAULT 0;

-- Names are without parameters and template arguments. `leaf` is the last part of one.
CREATE TABLE functions (
    id BIGINT PRIMARY KEY,
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    leaf TEXT NOT NULL,
    UNIQUE (name, project)
);
CREATE INDEX functions_by_leaf ON functions (leaf);

-- Inclusive values.
CREATE TABLE function_totals (
    function BIGINT NOT NULL,
    trace TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE,
    peak_bytes BIGINT NOT NULL,
    leaked_bytes BIGINT NOT NULL,
    allocations BIGINT NOT NULL,
    allocated_bytes BIGINT NOT NULL,
    temporary BIGINT NOT NULL,
    cpu_ns BIGINT NOT NULL,
    wait_ns BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    instructions BIGINT NOT NULL,
    samples BIGINT NOT NULL,
    PRIMARY KEY (function, trace)
);
CREATE INDEX function_totals_by_trace ON function_totals (trace);

-- A revoked token keeps its row, so that the server never falls back to needing none.
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    project TEXT,
    created_us BIGINT NOT NULL,
    revoked BOOLEAN NOT NULL DEFAULT FALSE
);

CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    token TEXT NOT NULL REFERENCES tokens (id),
    expires_us BIGINT NOT NULL
);

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE INDEX traces_by_novelty ON traces (status, index_run, uploaded_us);
CREATE INDEX symbol_files_by_module ON symbol_files (module);
