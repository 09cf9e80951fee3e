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
