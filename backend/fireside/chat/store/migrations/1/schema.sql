PRAGMA application_id = 1181967461;

CREATE TABLE people (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    plain_name TEXT NOT NULL UNIQUE,
    password TEXT                       -- its hash
) STRICT;
INSERT INTO people VALUES ('owner', '', '', NULL);

CREATE TABLE passes (
    id TEXT PRIMARY KEY,                -- the hash of its secret
    kind TEXT NOT NULL,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    name TEXT NOT NULL,
    created REAL NOT NULL,
    used REAL,
    expires REAL,
    places INTEGER
) STRICT;

CREATE TABLE conversations (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    owner TEXT NOT NULL REFERENCES people,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    trashed INTEGER NOT NULL DEFAULT 0,
    seq INTEGER NOT NULL DEFAULT 0,     -- counts its changes
    leaf TEXT,
    answers TEXT NOT NULL DEFAULT 'always',
    title TEXT NOT NULL,
    search_title TEXT NOT NULL,
    settings TEXT NOT NULL,
    memory TEXT NOT NULL DEFAULT '{}',
    bookmark TEXT NOT NULL DEFAULT '{}',
    scene TEXT
) STRICT;

CREATE TABLE library (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    updated REAL NOT NULL,
    tags TEXT NOT NULL,
    blurb TEXT NOT NULL,
    portrait TEXT,                      -- the thumbnail's hash
    lorebooks TEXT NOT NULL,
    search_text TEXT NOT NULL,
    document TEXT NOT NULL,             -- the JSON of its file, with all that Fireside does not know
    thumbnail BLOB,
    picture BLOB
) STRICT;
CREATE INDEX library_by_owner ON library (owner, kind, name);

CREATE TABLE members (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    access TEXT NOT NULL DEFAULT 'own',
    pinned INTEGER NOT NULL DEFAULT 0,
    draft TEXT NOT NULL DEFAULT '{}',
    persona TEXT REFERENCES library ON DELETE SET NULL,
    PRIMARY KEY (conversation, person)
) STRICT;
CREATE INDEX members_by_person ON members (person, conversation, pinned, access);

CREATE TABLE messages (
    key INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    parent TEXT,
    depth INTEGER NOT NULL,
    seq INTEGER NOT NULL,               -- the conversation's, when this last changed
    visited INTEGER NOT NULL DEFAULT 0, -- the conversation's seq when this last became the leaf
    hidden INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    pruned INTEGER NOT NULL DEFAULT 0,  -- deleted, like everything below it
    status TEXT NOT NULL,
    role TEXT NOT NULL,
    author TEXT,                        -- the person who wrote it, who may have gone
    name TEXT,
    speaker TEXT,
    lore TEXT NOT NULL,
    created REAL NOT NULL,
    model TEXT,
    error TEXT,
    usage TEXT NOT NULL,
    probabilities INTEGER NOT NULL,
    content TEXT NOT NULL,
    attachments TEXT NOT NULL,
    search_text TEXT,                   -- what is indexed, where that differs from the content
    UNIQUE (conversation, id)
) STRICT;
CREATE INDEX messages_by_parent ON messages (conversation, parent, pruned);
CREATE INDEX messages_by_seq ON messages (conversation, seq);
CREATE INDEX messages_being_written ON messages (conversation) WHERE status = 'writing';

CREATE TABLE tokens (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    ids BLOB NOT NULL,                  -- apart from the details, since every prompt reads them
    details BLOB NOT NULL
) STRICT;

CREATE TABLE presets (
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    settings TEXT NOT NULL,
    PRIMARY KEY (owner, id)
) STRICT;

CREATE TABLE models (model TEXT PRIMARY KEY, options TEXT NOT NULL, used REAL NOT NULL) STRICT;

-- Deleted conversations whose cached pages no engine has yet removed.
CREATE TABLE forgotten (conversation TEXT PRIMARY KEY) STRICT;

CREATE VIRTUAL TABLE message_words USING fts5 (
    text, content = '', prefix = '2 3', tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
);
-- Fewer and larger parts than by default, or merging them makes a bulk job grow faster than its size.
INSERT INTO message_words (message_words, rank)
    VALUES ('automerge', 16), ('crisismerge', 32), ('hashsize', 8388608);

-- Messages that have changed, with the text that the index has for each. Empty between transactions.
CREATE TABLE unindexed (key INTEGER PRIMARY KEY, indexed TEXT) STRICT;
CREATE TRIGGER message_added AFTER INSERT ON messages BEGIN
    INSERT OR IGNORE INTO unindexed VALUES (new.key, NULL);
END;
CREATE TRIGGER message_changed AFTER UPDATE OF status, content, search_text ON messages
WHEN old.status != 'writing' OR new.status != 'writing' BEGIN
    INSERT OR IGNORE INTO unindexed
        VALUES (old.key, iif(old.status = 'writing', NULL, coalesce(old.search_text, old.content)));
END;
CREATE TRIGGER message_removed AFTER DELETE ON messages WHEN old.status != 'writing' BEGIN
    INSERT OR IGNORE INTO unindexed VALUES (old.key, coalesce(old.search_text, old.content));
END;

CREATE VIRTUAL TABLE title_words USING fts5 (
    text, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
);
CREATE TRIGGER title_added AFTER INSERT ON conversations BEGIN
    INSERT INTO title_words (rowid, text) VALUES (new.key, new.search_title);
END;
CREATE TRIGGER title_changed AFTER UPDATE OF search_title ON conversations BEGIN
    UPDATE title_words SET text = new.search_title WHERE rowid = new.key;
END;
CREATE TRIGGER title_removed AFTER DELETE ON conversations BEGIN
    DELETE FROM title_words WHERE rowid = old.key;
END;
