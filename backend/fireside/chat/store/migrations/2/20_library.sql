-- The files that a card carries besides its portrait: expressions, backgrounds and whatever else its CHARX held.
CREATE TABLE assets (
    item TEXT NOT NULL REFERENCES library ON DELETE CASCADE,
    id TEXT NOT NULL,                   -- a digest of the path and the data
    path TEXT NOT NULL,                 -- in a CHARX
    type TEXT NOT NULL,
    name TEXT NOT NULL,
    is_picture INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (item, path)
) STRICT;
CREATE TRIGGER asset_deleted AFTER DELETE ON assets BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;

CREATE TABLE favourites (
    item TEXT NOT NULL REFERENCES library ON DELETE CASCADE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (item, person)
) STRICT;

CREATE INDEX members_by_persona ON members (persona) WHERE persona NOT NULL;
