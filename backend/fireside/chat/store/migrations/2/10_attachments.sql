CREATE TABLE pictures (
    id TEXT PRIMARY KEY,
    owner TEXT REFERENCES people ON DELETE SET NULL,
    kept_until REAL NOT NULL,           -- though nothing uses it; 0 once something has
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX messages_with_pictures ON messages (conversation) WHERE instr(attachments, '"picture":{');

-- Attachments that are too long to give whole. Messages and drafts name them in their JSON.
CREATE TABLE documents (
    id TEXT PRIMARY KEY,
    uploader TEXT REFERENCES people ON DELETE SET NULL,
    expires REAL NOT NULL               -- until when it is kept even if nothing names it
) STRICT;
CREATE INDEX messages_with_documents ON messages (conversation) WHERE instr(attachments, '"document":"');
CREATE INDEX drafts_with_documents ON members (conversation) WHERE instr(draft, '"document":"');
CREATE TRIGGER document_deleted AFTER DELETE ON documents BEGIN
    INSERT OR IGNORE INTO pending_erasure VALUES (1);
END;
CREATE TABLE passages (
    key INTEGER PRIMARY KEY AUTOINCREMENT,  -- the index keeps a deleted one's words until the erasure
    document TEXT NOT NULL REFERENCES documents ON DELETE CASCADE,
    start INTEGER NOT NULL,
    place TEXT NOT NULL,
    text TEXT NOT NULL,
    embedded_by TEXT NOT NULL DEFAULT '',
    vectors BLOB,                       -- one for each sentence, a byte to a value
    UNIQUE (document, start)
) STRICT;
CREATE INDEX passages_by_model ON passages (document, embedded_by);
CREATE VIRTUAL TABLE passage_words USING fts5 (
    text, content = '', tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
);
ALTER TABLE messages ADD COLUMN sources TEXT NOT NULL DEFAULT '[]';
