ALTER TABLE conversations RENAME bookmark TO window_state;
ALTER TABLE passes RENAME TO credentials;
ALTER TABLE messages ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';
ALTER TABLE messages ADD COLUMN reasoning_seconds REAL NOT NULL DEFAULT 0;

CREATE TRIGGER key_revoked AFTER DELETE ON credentials WHEN old.kind = 'key' BEGIN
    INSERT OR IGNORE INTO forgotten VALUES ('api:' || old.id);
END;

-- Has a row from a deletion until the file has been rewritten. Format 1 left deleted text behind.
CREATE TABLE pending_erasure (due INTEGER PRIMARY KEY) STRICT;
INSERT INTO pending_erasure SELECT 1 FROM pragma_user_version WHERE user_version = 1;
CREATE TRIGGER conversation_deleted AFTER DELETE ON conversations BEGIN
    INSERT OR IGNORE INTO pending_erasure VALUES (1);
    DELETE FROM notepad_words WHERE old.kind = 'notepad' AND rowid = old.key;
END;
CREATE TRIGGER item_deleted AFTER DELETE ON library BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;
CREATE TRIGGER preset_deleted AFTER DELETE ON presets BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;
CREATE TRIGGER person_deleted AFTER DELETE ON people BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;
CREATE INDEX deleted_messages ON messages (conversation) WHERE deleted;

-- In a room, name what its owner said before sharing it.
UPDATE messages SET name = people.name, author = people.id FROM conversations c JOIN people ON people.id = c.owner
WHERE c.id = conversation AND role = 'user' AND messages.name IS NULL AND coalesce(author, owner) = owner
AND c.id IN (SELECT conversation FROM members WHERE access = 'play');
