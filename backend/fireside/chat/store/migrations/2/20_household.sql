ALTER TABLE people ADD COLUMN role TEXT NOT NULL DEFAULT 'member';
UPDATE people SET role = 'administrator' WHERE id = 'owner';
ALTER TABLE people ADD COLUMN daily_limit INTEGER;  -- in replies
ALTER TABLE credentials ADD COLUMN role TEXT;       -- of those who join by an invitation

-- Nothing in the product deletes these, so whoever resets another's password cannot hide it.
CREATE TABLE password_resets (
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    time REAL NOT NULL,
    maker TEXT,                         -- the name of who made the link; null for the terminal
    device TEXT,
    PRIMARY KEY (person, time)
) STRICT;

CREATE TABLE daily_use (
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    day TEXT NOT NULL,                  -- YYYY-MM-DD, in the server's time zone
    replies INTEGER NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    reply_tokens INTEGER NOT NULL,
    PRIMARY KEY (person, day)
) STRICT;

-- It has one row, once an administrator has changed the default.
CREATE TABLE house (key INTEGER PRIMARY KEY, instructions TEXT NOT NULL) STRICT;

-- The things of the house library that a managed account may use.
CREATE TABLE choices (
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,                 -- when it was chosen, since what is withdrawn is private again
    PRIMARY KEY (person, kind, id)
) STRICT;

CREATE TABLE offers (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (kind, id)
) STRICT;

-- Anyone could take a deleted thing's id.
CREATE TRIGGER offered_item_deleted AFTER DELETE ON library BEGIN
    DELETE FROM offers WHERE (kind, id) = (old.kind, old.id);
    DELETE FROM choices WHERE (kind, id) = (old.kind, old.id);
END;
CREATE TRIGGER offer_withdrawn AFTER DELETE ON offers WHEN old.kind IN ('preset', 'collection') BEGIN
    DELETE FROM choices WHERE (kind, id) = (old.kind, old.id);
END;
