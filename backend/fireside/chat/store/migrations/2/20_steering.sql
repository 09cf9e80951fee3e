ALTER TABLE messages ADD COLUMN direction TEXT NOT NULL DEFAULT '';

CREATE TABLE default_presets (
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    kind TEXT NOT NULL,                 -- 'chat' or 'scene'
    preset TEXT,                        -- which may be built in; NULL is none, not even the built-in default
    PRIMARY KEY (owner, kind)
) STRICT;
CREATE TABLE character_presets (
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    character TEXT NOT NULL REFERENCES library ON DELETE CASCADE,
    preset TEXT NOT NULL,
    PRIMARY KEY (character, owner)
) STRICT;

CREATE TABLE quick_replies (
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    label TEXT NOT NULL,
    text TEXT NOT NULL,
    action TEXT NOT NULL,
    shown_in TEXT NOT NULL,
    PRIMARY KEY (owner, id)
) STRICT;
CREATE TRIGGER quick_reply_deleted AFTER DELETE ON quick_replies BEGIN
    INSERT OR IGNORE INTO pending_erasure VALUES (1);
END;
