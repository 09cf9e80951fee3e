ALTER TABLE messages ADD COLUMN variables TEXT NOT NULL DEFAULT '{}';
ALTER TABLE messages ADD COLUMN prompt TEXT NOT NULL DEFAULT 'null';
CREATE INDEX messages_with_variables ON messages (conversation) WHERE variables != '{}';

-- Cards and lorebooks that an imported chat names, and that join it once they are imported too.
CREATE TABLE pending_links (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (conversation, kind, name)
) STRICT;
