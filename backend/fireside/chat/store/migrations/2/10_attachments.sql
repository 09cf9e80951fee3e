-- Pictures, and documents that are too long to give whole. Attachments name them, so copies of a message share them.
CREATE TABLE uploads (
    id TEXT PRIMARY KEY,
    owner TEXT REFERENCES people ON DELETE SET NULL,
    kept_until REAL NOT NULL            -- though nothing uses it; 0 once something has
) STRICT;
CREATE TRIGGER upload_deleted AFTER DELETE ON uploads BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;

-- In an attachment's text these quotes would be escaped. A view repeats its index's condition to the letter.
CREATE INDEX messages_with_uploads ON messages (conversation)
WHERE instr(attachments, '"picture":{') OR instr(attachments, '"document":"');
CREATE VIEW uploads_in_messages AS
SELECT coalesce(json_extract(value, '$.picture.id'), json_extract(value, '$.document')) AS upload,
    value AS attachment, m.*
FROM messages m INDEXED BY messages_with_uploads, json_each(attachments)
WHERE (instr(attachments, '"picture":{') OR instr(attachments, '"document":"')) AND upload NOT NULL;

CREATE INDEX drafts_with_uploads ON members (person) WHERE instr(draft, '"picture":{') OR instr(draft, '"document":"');
CREATE VIEW uploads_in_drafts AS
SELECT coalesce(json_extract(value, '$.picture.id'), json_extract(value, '$.document')) AS upload, person
FROM members INDEXED BY drafts_with_uploads, json_each(draft, '$.attachments')
WHERE (instr(draft, '"picture":{') OR instr(draft, '"document":"')) AND upload NOT NULL;

CREATE TABLE pictures (
    id TEXT PRIMARY KEY REFERENCES uploads ON DELETE CASCADE,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

CREATE TABLE passages (
    key INTEGER PRIMARY KEY AUTOINCREMENT,  -- the index keeps a deleted one's words until the erasure
    document TEXT NOT NULL REFERENCES uploads ON DELETE CASCADE,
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
