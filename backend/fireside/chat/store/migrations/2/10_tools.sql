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
