-- Anyone could take a deleted collection's id.
CREATE TRIGGER chosen_collection_deleted AFTER DELETE ON collections BEGIN
    DELETE FROM choices WHERE (kind, id) = ('collection', old.id);
END;
