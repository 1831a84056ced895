-- The index of one trace. docs/index.md describes it. Row 0 of a table stands for "none".

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE modules (id INTEGER PRIMARY KEY, path TEXT NOT NULL, build_id TEXT);
CREATE TABLE functions (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    module TEXT NOT NULL,
    origin TEXT NOT NULL,
    namesake INTEGER NOT NULL
);
CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT NOT NULL);
CREATE TABLE locations (id INTEGER PRIMARY KEY, module INTEGER NOT NULL, address INTEGER NOT NULL);
CREATE TABLE frames (
    location INTEGER NOT NULL,
    inline_depth INTEGER NOT NULL,
    function INTEGER NOT NULL,
    file INTEGER NOT NULL,
    line INTEGER NOT NULL,
    PRIMARY KEY (location, inline_depth)
) WITHOUT ROWID;
CREATE TABLE stacks (id INTEGER PRIMARY KEY, parent INTEGER NOT NULL, location INTEGER NOT NULL);

CREATE TABLE processes (
    id INTEGER PRIMARY KEY,
    pid INTEGER NOT NULL,
    name TEXT NOT NULL,
    command TEXT NOT NULL,
    start_ns INTEGER NOT NULL,
    end_ns INTEGER,
    ending TEXT
);
CREATE TABLE process_peaks (
    process INTEGER PRIMARY KEY,
    peak_bytes INTEGER NOT NULL,
    peak_rss_bytes INTEGER NOT NULL,
    peak_pss_bytes INTEGER NOT NULL
);
CREATE TABLE threads (id INTEGER PRIMARY KEY, process INTEGER NOT NULL, tid INTEGER NOT NULL, name TEXT NOT NULL);
CREATE TABLE sites (id INTEGER PRIMARY KEY, thread INTEGER NOT NULL, stack INTEGER NOT NULL);

CREATE TABLE owners (
    site INTEGER PRIMARY KEY,
    function INTEGER NOT NULL,
    file INTEGER NOT NULL,
    line INTEGER NOT NULL,
    through INTEGER NOT NULL
);
CREATE TABLE heap (
    site INTEGER PRIMARY KEY,
    allocations INTEGER NOT NULL,
    allocated_bytes INTEGER NOT NULL,
    temporary INTEGER NOT NULL,
    live_bytes INTEGER NOT NULL,
    leaked_bytes INTEGER NOT NULL,
    peak_bytes INTEGER NOT NULL
);
CREATE TABLE series (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE series_totals (
    series INTEGER NOT NULL,
    site INTEGER NOT NULL,
    value INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    PRIMARY KEY (series, site)
) WITHOUT ROWID;

-- Filled only in an export.
CREATE TABLE selection (site INTEGER PRIMARY KEY, value INTEGER NOT NULL);

-- The large tables again, to load them fast, and the results of the snapshots.
CREATE TABLE packed (name TEXT PRIMARY KEY, data BLOB NOT NULL);

-- For a large trace, the replies to the first requests of its page.
CREATE TABLE answers (question BLOB PRIMARY KEY, answer BLOB NOT NULL);

-- The history for time ranges, in an encoding that is private to one release.
-- A row of `blocks` is a batch of entries, the same row of `spans` has its statistics, and that of `ticks`
-- may have those of each of its times. A `lane` is a track.
CREATE TABLE spans (block INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE ticks (block INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE blocks (block INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE checkpoints (kind TEXT NOT NULL, position INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX checkpoints_by_position ON checkpoints (kind, position);
CREATE TABLE slice_chunks (
    id INTEGER PRIMARY KEY,
    thread INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    start_ns INTEGER NOT NULL,
    end_ns INTEGER NOT NULL,
    covered_ns INTEGER NOT NULL,
    calls INTEGER NOT NULL
);
CREATE TABLE slices (chunk INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE packets (part INTEGER PRIMARY KEY, data BLOB NOT NULL);
