CREATE TABLE collections (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    name TEXT NOT NULL
) STRICT;
CREATE TRIGGER collection_deleted AFTER DELETE ON collections BEGIN INSERT OR IGNORE INTO pending_erasure VALUES (1); END;

CREATE TABLE collection_documents (
    key INTEGER PRIMARY KEY,
    collection TEXT NOT NULL REFERENCES collections ON DELETE CASCADE,
    upload TEXT NOT NULL REFERENCES uploads,
    name TEXT NOT NULL,
    tokens INTEGER,
    characters INTEGER NOT NULL,
    UNIQUE (upload, collection)
) STRICT;
CREATE INDEX documents_by_collection ON collection_documents (collection);
CREATE TRIGGER collection_document_deleted AFTER DELETE ON collection_documents BEGIN
    INSERT OR IGNORE INTO pending_erasure VALUES (1);
END;

-- A project has the id, the owner and the name of the collection that holds its own documents.
CREATE TABLE projects (
    id TEXT PRIMARY KEY REFERENCES collections ON DELETE CASCADE,
    instructions TEXT NOT NULL DEFAULT '',
    settings TEXT NOT NULL DEFAULT '{}'
) STRICT;

-- The collections that a project draws on, its own among them.
CREATE TABLE project_collections (
    project TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    collection TEXT NOT NULL REFERENCES collections ON DELETE CASCADE,
    PRIMARY KEY (project, collection)
) STRICT;

-- Each member files a room as they like. Only its owner's project reaches the model.
ALTER TABLE members ADD COLUMN project TEXT REFERENCES projects ON DELETE SET NULL;
ALTER TABLE members ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
DROP INDEX members_by_person;
CREATE INDEX members_by_person ON members (person, conversation, pinned, access, project, archived);
CREATE INDEX members_by_project ON members (project) WHERE project NOT NULL;
