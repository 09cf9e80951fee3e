-- `used` is 0 for a model that has settings but has never been the current one.
ALTER TABLE models ADD COLUMN settings TEXT NOT NULL DEFAULT '{}';
ALTER TABLE models ADD COLUMN for_everyone INTEGER NOT NULL DEFAULT 0;

-- Who may name a model, beside the administrators.
CREATE TABLE model_users (
    model TEXT NOT NULL REFERENCES models ON DELETE CASCADE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    PRIMARY KEY (model, person)
) STRICT;
