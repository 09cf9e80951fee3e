ALTER TABLE people ADD COLUMN role TEXT NOT NULL DEFAULT 'member';
UPDATE people SET role = 'administrator' WHERE id = 'owner';
