-- What a person has told the model of themselves, for their own chats alone.
CREATE TABLE profiles (
    person TEXT PRIMARY KEY REFERENCES people ON DELETE CASCADE,
    name TEXT NOT NULL,
    about TEXT NOT NULL,
    tells_date INTEGER NOT NULL,
    utc_offset INTEGER                  -- in minutes, once a device of theirs has said it
) STRICT;

CREATE TABLE profile_facts (
    key INTEGER PRIMARY KEY,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    id TEXT NOT NULL,
    text TEXT NOT NULL,
    message TEXT,                       -- that asked for it to be remembered
    UNIQUE (person, id)
) STRICT;
