-- One row. Each installation rewrites it, which is how nodes notice.
CREATE TABLE freshline.meta (
  one boolean PRIMARY KEY DEFAULT true CHECK (one),
  format integer NOT NULL,
  lease interval NOT NULL,
  -- When a longer lease that was replaced has run out.
  embargo timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO freshline.meta (format, lease) VALUES (1, '0');

-- What each service asked for, and the merged watch that each table's trigger was made from.
CREATE TABLE freshline.namespaces (name text PRIMARY KEY, watches jsonb NOT NULL);
CREATE TABLE freshline.watches (
  relation text PRIMARY KEY,
  schema_name name NOT NULL,
  table_name name NOT NULL,
  watch jsonb NOT NULL
);

-- One row for each changed row. With no `names` it stands for the whole table. An update has
-- `old_values` only if they may differ from the new ones.
CREATE TABLE freshline.log (
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  columns bigint,
  version bigint,
  -- True if subscribers are not told.
  quiet boolean,
  relation text,
  names text[],
  old_values text[],
  new_values text[]
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX log_order ON freshline.log (xid, at);
-- Without this, a publication FOR ALL TABLES would forbid pruning.
ALTER TABLE freshline.log REPLICA IDENTITY FULL;

-- Operators' invalidations.
CREATE TABLE freshline.records (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  actor text NOT NULL,
  reason text NOT NULL,
  tags text[] NOT NULL
);

CREATE TABLE freshline.subscribers (
  namespace text,
  name text,
  definition jsonb NOT NULL,
  cursor jsonb NOT NULL,
  -- How often pruning has overtaken it.
  losses bigint NOT NULL DEFAULT 0,
  relay bigint,
  held_until timestamptz,
  delivered_at timestamptz,
  last_error text,
  PRIMARY KEY (namespace, name)
);

-- What a load on a replica reads to learn how far the replica is.
CREATE TABLE freshline.stamps (namespace text PRIMARY KEY, stamp bytea NOT NULL);

-- The rest lasts for one epoch. Unlogged tables are empty after a crash or a failover, and a commit that
-- writes only to them waits for no disk and no standby.
CREATE UNLOGGED TABLE freshline.epoch (
  one boolean PRIMARY KEY DEFAULT true CHECK (one),
  token bigint NOT NULL,
  began timestamptz NOT NULL,
  server_started timestamptz NOT NULL,
  log_path text NOT NULL,
  -- Equal for as long as the transaction ids in the log keep their meaning.
  home text NOT NULL,
  -- What this snapshot sees may be gone from the log.
  floor pg_snapshot NOT NULL,
  -- Where an unfinished round of deleting goes on.
  sweep xid8
);

-- No row means that transaction ids may have been used again: call freshline.renew().
CREATE VIEW freshline.current_epoch AS
SELECT * FROM freshline.epoch
WHERE server_started = pg_postmaster_start_time() AND log_path = pg_relation_filepath('freshline.log');

-- Snapshots that become the floor once they are as old as the retention.
CREATE UNLOGGED TABLE freshline.marks (at timestamptz NOT NULL, snapshot pg_snapshot NOT NULL);

CREATE UNLOGGED TABLE freshline.members (
  id bigint PRIMARY KEY,
  expelled boolean NOT NULL DEFAULT false,
  epoch bigint,
  reached bigint
) WITH (fillfactor = 20);

CREATE UNLOGGED TABLE freshline.answers (
  -- A hash, since a question may be too long for an index.
  question bigint,
  node bigint,
  answer text NOT NULL,
  at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (question, node)
);

-- Lets a role that owns nothing run nodes and relays.
CREATE FUNCTION freshline.grant_to(role name) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('GRANT USAGE ON SCHEMA freshline TO %I', role);
  EXECUTE format('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA freshline TO %I', role);
  EXECUTE format('GRANT SELECT ON ALL TABLES IN SCHEMA freshline TO %I', role);
  EXECUTE format('GRANT INSERT ON freshline.records TO %I', role);
  EXECUTE format('GRANT DELETE ON freshline.log TO %I', role);
  EXECUTE format('GRANT UPDATE ON freshline.subscribers TO %I', role);
  EXECUTE format('GRANT INSERT, UPDATE, DELETE ON freshline.epoch, freshline.marks, freshline.members, '
    'freshline.answers, freshline.stamps TO %I', role);
END $$;
