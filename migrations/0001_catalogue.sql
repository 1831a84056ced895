CREATE TABLE traces (
    id TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    uploaded_us BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL,
    -- queued, indexing, ready or failed. A queued trace is a job.
    status TEXT NOT NULL,
    -- Counts the times that indexing began; only the latest may publish its result.
    run BIGINT NOT NULL DEFAULT 0,
    -- Runs in a row whose process was killed.
    crashes BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    summary TEXT,
    index_run BIGINT,
    index_version BIGINT
);
CREATE INDEX traces_by_time ON traces (uploaded_us, id);
CREATE INDEX traces_by_status ON traces (status, uploaded_us);

CREATE TABLE labels (
    trace TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (trace, key)
);

-- For formats without build ids: which file the uploader found at each path.
CREATE TABLE module_paths (
    trace TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE,
    path TEXT NOT NULL,
    module TEXT NOT NULL,
    PRIMARY KEY (trace, path)
);

-- The modules that a trace asked for, so that a later symbol file can queue it again.
CREATE TABLE trace_modules (
    trace TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE,
    module TEXT NOT NULL,
    PRIMARY KEY (trace, module)
);
CREATE INDEX trace_modules_by_module ON trace_modules (module);

-- Build ids can be forged, so a file serves only the project that it was sent to.
CREATE TABLE symbol_files (
    project TEXT NOT NULL,
    module TEXT NOT NULL,
    kind TEXT NOT NULL,
    detail BIGINT NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (project, module, kind)
);
