CREATE TABLE memory_entries (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    span TEXT NOT NULL,
    edited INTEGER NOT NULL,
    off INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    UNIQUE (conversation, id)
) STRICT;
CREATE TRIGGER memory_entry_deleted AFTER DELETE ON memory_entries WHEN old.edited BEGIN
    INSERT OR IGNORE INTO pending_erasure VALUES (1);
END;

-- Of the messages that have left the window.
CREATE TABLE message_vectors (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    message INTEGER NOT NULL,           -- its digest
    made_from INTEGER NOT NULL,         -- a digest of the embedding model's name and the sentences
    vectors BLOB NOT NULL,              -- one for each sentence, a byte to a value
    UNIQUE (conversation, message)
) STRICT;

-- Format 1 had one summary for all branches, and no record of who wrote it. It is taken for a person's words.
INSERT INTO memory_entries
SELECT id, 'summary', 'chapter', json_extract(memory, '$.summary'), '{}', 1, 0, seq FROM conversations
WHERE json_extract(memory, '$.summary') != '';
UPDATE conversations SET window_state = json_remove(window_state, '$.summarized', '$.next_start', '$.next_summary');
