-- Each name has a prefix, because a role called freshline finds these tables before its own.

-- One row, which freshline.renew() writes if it is missing. Each installation rewrites it, which is how nodes notice.
CREATE TABLE freshline.freshline_meta (
  one boolean PRIMARY KEY DEFAULT true CHECK (one),
  format integer NOT NULL,
  lease interval NOT NULL,
  -- After the lease was shortened, nodes may rely on the longer one until this time, so settles wait for it.
  embargo timestamptz NOT NULL DEFAULT '-infinity'
);

-- One row for each changed row. With no `names` it stands for the whole table. An update has
-- `old_values` only if they may differ from the new ones.
CREATE TABLE freshline.freshline_log (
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
CREATE INDEX freshline_log_order ON freshline.freshline_log (xid, at);
-- Without this, a publication FOR ALL TABLES would forbid pruning.
ALTER TABLE freshline.freshline_log REPLICA IDENTITY FULL;

-- Operators' invalidations.
CREATE TABLE freshline.freshline_records (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  actor text NOT NULL,
  reason text NOT NULL,
  tags text[] NOT NULL
);

CREATE TABLE freshline.freshline_subscribers (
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
CREATE TABLE freshline.freshline_stamps (namespace text PRIMARY KEY, stamp bytea NOT NULL);

-- The rest lasts for one epoch. Unlogged tables are empty after a crash or a failover, and a commit that
-- writes only to them waits for no disk and no standby.
CREATE UNLOGGED TABLE freshline.freshline_epoch (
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

-- Snapshots that become the floor once they are as old as the retention.
CREATE UNLOGGED TABLE freshline.freshline_marks (at timestamptz NOT NULL, snapshot pg_snapshot NOT NULL);

CREATE UNLOGGED TABLE freshline.freshline_members (
  id bigint PRIMARY KEY,
  expelled boolean NOT NULL DEFAULT false,
  epoch bigint,
  reached bigint
) WITH (fillfactor = 20);

CREATE UNLOGGED TABLE freshline.freshline_answers (
  -- A hash, since a question may be too long for an index.
  question bigint,
  node bigint,
  answer text NOT NULL,
  at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (question, node)
);
