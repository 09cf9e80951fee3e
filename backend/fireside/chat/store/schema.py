"""The database's tables. Migration N takes `user_version` from N to N + 1; a released one never changes."""

APPLICATION_ID = int.from_bytes(b"Fsde")  # in the file's header, which tells it from other programs'

MIGRATIONS: tuple[str, ...] = (
    f"""
    PRAGMA application_id = {APPLICATION_ID};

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
        memory TEXT NOT NULL DEFAULT '{{}}',
        bookmark TEXT NOT NULL DEFAULT '{{}}',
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
        draft TEXT NOT NULL DEFAULT '{{}}',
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
    """,
    """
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

    -- The indexes now hold folded text.
    UPDATE messages SET search_text = nullif(index_text(content || (
        SELECT coalesce(group_concat(char(10) || json_extract(value, '$.name'), ''), '') FROM json_each(attachments)
    )), content) WHERE index_text(coalesce(search_text, content)) != coalesce(search_text, content);
    UPDATE conversations SET search_title = index_text(title) WHERE search_title != index_text(title);

    CREATE VIRTUAL TABLE notepad_words USING fts5 (
        text, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* Co'"
    );
    CREATE TABLE unindexed_notepads (key INTEGER PRIMARY KEY) STRICT;
    INSERT INTO unindexed_notepads SELECT key FROM conversations WHERE kind = 'notepad';
    CREATE TRIGGER notepad_changed AFTER UPDATE OF draft ON members BEGIN
        INSERT INTO unindexed_notepads SELECT key FROM conversations
        WHERE id = new.conversation AND kind = 'notepad' AND key NOT IN unindexed_notepads;
    END;

    ALTER TABLE messages ADD COLUMN variables TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE messages ADD COLUMN prompt TEXT NOT NULL DEFAULT 'null';
    CREATE INDEX messages_with_variables ON messages (conversation) WHERE variables != '{}';

    ALTER TABLE messages ADD COLUMN call TEXT NOT NULL DEFAULT 'null';
    CREATE TABLE tool_servers (
        name TEXT PRIMARY KEY,
        config TEXT NOT NULL,
        tools TEXT NOT NULL DEFAULT '[]',
        timeout_seconds INTEGER NOT NULL DEFAULT 60,
        everyone INTEGER NOT NULL DEFAULT 0
    ) STRICT;
    CREATE TRIGGER tool_server_deleted AFTER DELETE ON tool_servers BEGIN
        INSERT OR IGNORE INTO pending_erasure VALUES (1);
    END;
    CREATE TRIGGER tool_server_replaced AFTER UPDATE OF config ON tool_servers BEGIN
        INSERT INTO pending_erasure SELECT 1 WHERE 1 NOT IN pending_erasure;
    END;
    CREATE TABLE tool_users (
        server TEXT NOT NULL REFERENCES tool_servers ON DELETE CASCADE,
        person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
        PRIMARY KEY (server, person)
    ) STRICT;
    CREATE TABLE allowed_tools (
        person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
        server TEXT NOT NULL REFERENCES tool_servers ON DELETE CASCADE,
        tool TEXT NOT NULL,
        PRIMARY KEY (person, server, tool)
    ) STRICT;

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

    -- Cards and lorebooks that an imported chat names, and that join it once they are imported too.
    CREATE TABLE pending_links (
        conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        UNIQUE (conversation, kind, name)
    ) STRICT;
    """,
)
