-- Most files are the same from one trace to the next, so each text is kept once.
CREATE TABLE source_texts (hash TEXT PRIMARY KEY, text TEXT NOT NULL);

CREATE TABLE sources (
    trace TEXT NOT NULL REFERENCES traces (id) ON DELETE CASCADE,
    path TEXT NOT NULL,
    hash TEXT NOT NULL REFERENCES source_texts (hash),
    PRIMARY KEY (trace, path)
);
CREATE INDEX sources_by_hash ON sources (hash);
