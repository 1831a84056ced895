-- The trace's job failed because the disk was full, so it is queued again once there is room.
ALTER TABLE traces ADD COLUMN awaits_room BOOLEAN NOT NULL DEFAULT FALSE;
UPDATE traces SET awaits_room = TRUE
WHERE error = 'the server''s disk was too full to index it; it is tried again once there is room';
