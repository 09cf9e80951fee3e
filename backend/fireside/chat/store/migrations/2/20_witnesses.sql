ALTER TABLE messages ADD COLUMN audience TEXT NOT NULL DEFAULT '{}';
CREATE INDEX messages_with_audiences ON messages (conversation, audience, depth) WHERE audience != '{}';
ALTER TABLE conversations ADD COLUMN away TEXT NOT NULL DEFAULT '[]';
-- The window of each view that has missed something. The others share `window_state`.
ALTER TABLE conversations ADD COLUMN view_windows TEXT NOT NULL DEFAULT '{}';
