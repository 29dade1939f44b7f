-- An era ends when the database loses commits. Versions then repeat, but an era and a version never do.
CREATE TABLE era (now int NOT NULL);
INSERT INTO era VALUES (0);

CREATE TABLE items (
  id int NOT NULL, shelf int NOT NULL, era int NOT NULL DEFAULT 0, version int NOT NULL DEFAULT 1, copy_id int);
INSERT INTO items (id, shelf, copy_id) SELECT id, id / {shelf}, 2 * id FROM generate_series(0, {rows} - 1) id;
ALTER TABLE items ADD PRIMARY KEY (id);
CREATE INDEX ON items (shelf);
ANALYZE items;

-- Each item points to a copy of its era and version, which is where the joined caches read them. An item has two
-- copies, `2 * id` and `2 * id + 1`. A write brings only the one that it then points to up to date.
CREATE TABLE copies AS SELECT copy_id AS id, era, version FROM items;
ALTER TABLE copies ADD PRIMARY KEY (id);
ANALYZE copies;

-- The other table of the application's transactions and migrations.
CREATE TABLE ledger (id bigserial PRIMARY KEY);

-- The database's own account of the counted cache's loads, and of how many ran at once.
CREATE TABLE loads (keys int NOT NULL, at_once int NOT NULL);
CREATE FUNCTION counted_load(ids int[]) RETURNS SETOF items LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock_shared(4242);
  SELECT pg_sleep(0.02);
  INSERT INTO loads SELECT cardinality(ids), count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 4242;
  SELECT items.* FROM unnest(ids) WITH ORDINALITY wanted (id, place) JOIN items USING (id) ORDER BY place;
$$;
