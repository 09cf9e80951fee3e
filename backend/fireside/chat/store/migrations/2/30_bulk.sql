-- Conversations that are being made or deleted over many transactions. They have no members, so nobody sees them.
CREATE TABLE unfinished (conversation TEXT PRIMARY KEY REFERENCES conversations (id) ON DELETE CASCADE) STRICT;

-- Messages that are being added, over many transactions, to a conversation that people do see.
CREATE TABLE staged (
    message INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE,
    conversation TEXT NOT NULL
) STRICT;
