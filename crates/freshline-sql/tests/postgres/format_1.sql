-- What `freshline install --sql` of the first release prints for the role `service`, one cache of notes, and the
-- subscriber `search`. Never edit it.
-- Freshline's change log and triggers. Run this as the owner of the tables.
DO $freshline$
BEGIN

IF to_regnamespace('freshline') IS NULL THEN
CREATE SCHEMA freshline;
END IF;

IF to_regclass('freshline.meta') IS NULL THEN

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

-- The catalog rows that define each root: its own, its descendants', its columns' types' and casts', and its triggers'.
-- Any change to one gives it a new xmin.
CREATE FUNCTION freshline.catalog_rows(roots oid[])
RETURNS TABLE (root oid, catalog text, owner oid, place tid, writer xid)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY WITH RECURSIVE family (root, member) AS (
    SELECT root, root FROM unnest(roots) root
    UNION
    SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member
  ), types (root, type) AS (
    SELECT root, atttypid FROM unnest(roots) root JOIN pg_attribute ON attrelid = root WHERE atttypid >= 16384
    UNION
    SELECT root, part FROM types JOIN pg_type t ON t.oid = type, LATERAL (
      VALUES (typelem), (typbasetype) UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
    ) parts (part) WHERE part >= 16384
  ), shapes (root, member) AS (
    SELECT root, root FROM unnest(roots) root
    UNION
    SELECT root, typrelid FROM types JOIN pg_type t ON t.oid = type WHERE typrelid <> 0
  ), triggers AS (
    SELECT root, member, t.ctid AS place, t.xmin AS writer, p.ctid AS code_place, p.xmin AS code_writer
    FROM family JOIN pg_trigger t ON tgrelid = member JOIN pg_proc p ON p.oid = tgfoid
    WHERE pronamespace = 'freshline'::regnamespace
  )
  SELECT root, 'class', member, c.ctid, c.xmin
  FROM (TABLE family UNION TABLE shapes) members JOIN pg_class c ON c.oid = member
  UNION ALL
  SELECT root, 'attribute', member, a.ctid, a.xmin
  FROM shapes JOIN pg_attribute a ON attrelid = member WHERE attnum > 0
  UNION ALL
  SELECT root, 'child', member, i.ctid, i.xmin FROM family JOIN pg_inherits i ON inhparent = member
  UNION ALL
  SELECT root, 'rule', root, r.ctid, r.xmin FROM unnest(roots) root JOIN pg_rewrite r ON ev_class = root
  UNION ALL
  SELECT root, 'label', type, e.ctid, e.xmin FROM types JOIN pg_enum e ON enumtypid = type
  UNION ALL
  SELECT root, 'type', type, NULL, '0' FROM types
  UNION ALL
  SELECT root, 'cast', type, k.ctid, k.xmin FROM types JOIN pg_cast k ON castsource = type
  UNION ALL
  SELECT root, 'trigger', member, place, writer FROM triggers
  UNION ALL
  SELECT DISTINCT root, 'function', root, code_place, code_writer FROM triggers;
END $$;

CREATE FUNCTION freshline.fingerprints(roots oid[]) RETURNS TABLE (root oid, fingerprint bigint)
LANGUAGE sql STABLE AS $$
  SELECT root, hashtextextended(string_agg(line, ' ' ORDER BY line COLLATE "C"), 0)
  FROM freshline.catalog_rows(roots), concat(catalog, owner, ':', writer) line
  GROUP BY root
$$;

-- Where the catalog rows of all followed relations lie, and where new ones could appear. Fetching rows by
-- their place is what keeps the check in each poll cheap.
CREATE TYPE freshline.outline AS (
  classes tid[], attributes tid[], rules tid[], triggers tid[], functions tid[], schemas tid[],
  parents oid[], types oid[], without_trigger oid[], names name[], name_spaces oid[]
);

-- Changes when a row of the outline is updated, deleted or moved, or when a new one appears.
CREATE FUNCTION freshline.digest(o freshline.outline) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT hash_array_extended(ARRAY(
    SELECT xmin FROM freshline.meta WHERE one
    UNION ALL SELECT xmin FROM pg_class WHERE ctid = ANY (o.classes)
    UNION ALL SELECT xmin FROM pg_attribute WHERE ctid = ANY (o.attributes)
    UNION ALL SELECT xmin FROM pg_trigger WHERE ctid = ANY (o.triggers)
    UNION ALL SELECT xmin FROM pg_proc WHERE ctid = ANY (o.functions)
    UNION ALL SELECT xmin FROM pg_namespace WHERE ctid = ANY (o.schemas)
  ), hashtext(current_schemas(false)::text)))
  -- Most outlines have none of the rest, and starting a scan costs more than running it.
  # CASE WHEN num_nonnulls(o.rules, o.parents, o.types, o.without_trigger, o.names) = 0 THEN 0
    ELSE freshline.digest_rest(o) END;
END $$;

CREATE FUNCTION freshline.digest_rest(o freshline.outline) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT coalesce(sum(writer::text::bigint + 1), 0) FROM (
    SELECT xmin FROM pg_rewrite WHERE ctid = ANY (o.rules)
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY (o.parents)
    UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY (o.types)
    UNION ALL SELECT xmin FROM pg_cast WHERE castsource = ANY (o.types)
    UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY (o.without_trigger)
    UNION ALL SELECT xmin FROM pg_class WHERE relname = ANY (o.names) AND relnamespace = ANY (o.name_spaces)
  ) writers (writer));
END $$;

CREATE FUNCTION freshline.is_intact(o freshline.outline, digest bigint) RETURNS boolean
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
RETURN freshline.digest(o) = digest;

-- The outline of these relations, its digest, and the fingerprint of each that exists.
CREATE FUNCTION freshline.survey(relations text[], schema_names name[], table_names name[]) RETURNS text
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
  WITH wanted AS (
    SELECT w.*, c.oid AS id, n.oid AS space, n.ctid AS space_place
    FROM unnest(relations, schema_names, table_names) w (relation, schema_name, table_name)
    LEFT JOIN pg_namespace n ON nspname = schema_name
    LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = table_name
  ), found AS (
    SELECT * FROM freshline.catalog_rows(ARRAY(SELECT id FROM wanted WHERE id IS NOT NULL))
  ), members AS (
    SELECT c.* FROM pg_class c WHERE c.oid IN (SELECT owner FROM found WHERE catalog = 'class')
  ), outlined AS (
    SELECT ROW(
      array_agg(place) FILTER (WHERE catalog = 'class'),
      array_agg(place) FILTER (WHERE catalog = 'attribute'),
      array_agg(place) FILTER (WHERE catalog = 'rule'),
      array_agg(place) FILTER (WHERE catalog = 'trigger'),
      array_agg(place) FILTER (WHERE catalog = 'function'),
      (SELECT array_agg(DISTINCT space_place) FROM wanted),
      -- Any other table's own row changes when it gets its first child.
      (SELECT array_agg(oid) FROM members WHERE relhassubclass OR relkind = 'p'),
      array_agg(DISTINCT owner) FILTER (WHERE catalog = 'type'),
      (SELECT array_agg(oid) FROM members
       WHERE relkind IN ('r', 'p') AND oid NOT IN (SELECT owner FROM found WHERE catalog = 'trigger')),
      -- Names that are missing, or that a new relation earlier in the search path would take over.
      (SELECT array_agg(table_name) FROM wanted
       WHERE id IS NULL OR schema_name = ANY ((current_schemas(false))[2:])),
      ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (current_schemas(false) || schema_names))
    )::freshline.outline AS outline FROM found
  )
  SELECT json_build_object(
    'outline', outline::text,
    'digest', freshline.digest(outline),
    'fingerprints', (
      SELECT coalesce(json_object_agg(relation, fingerprint), '{}')
      FROM wanted JOIN freshline.fingerprints(ARRAY(SELECT id FROM wanted)) ON root = id)
  )::text FROM outlined
$$;

-- Begins a new epoch, unless there is a current one.
CREATE FUNCTION freshline.renew() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('freshline'), 1);
  IF EXISTS (SELECT FROM freshline.current_epoch) OR NOT EXISTS (SELECT FROM freshline.meta) THEN
    RETURN;
  END IF;
  DELETE FROM freshline.epoch;
  DELETE FROM freshline.marks;
  DELETE FROM freshline.members;
  -- A dump brings ids that this cluster has yet to reach. Subscribers get whole-table events instead.
  DELETE FROM freshline.log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
  INSERT INTO freshline.epoch (token, began, server_started, log_path, home, floor)
  SELECT hashtextextended(gen_random_uuid()::text, 0), clock_timestamp(), pg_postmaster_start_time(),
    pg_relation_filepath('freshline.log'),
    concat_ws('/', system_identifier, d.oid, 'freshline.log'::regclass::oid), pg_current_snapshot()
  FROM pg_control_system(), pg_database d WHERE datname = current_database();
END $$;

-- The rows that `upto` sees and `since` does not. Ids commit out of order, so those that were running at
-- `since` are probed one by one; a scan from the oldest would grow under a long transaction.
CREATE FUNCTION freshline.changes(since pg_snapshot, upto pg_snapshot) RETURNS SETOF freshline.log
LANGUAGE sql STABLE AS $$
  SELECT * FROM freshline.log
  WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(upto) AND pg_visible_in_snapshot(xid, upto)
  UNION ALL
  SELECT * FROM freshline.log
  WHERE xid = ANY (ARRAY(SELECT x FROM pg_snapshot_xip(since) x WHERE pg_visible_in_snapshot(x, upto)))
$$;

-- A row as a node reads it. A tag keeps 200 characters of a table's value.
CREATE FUNCTION freshline.change(l freshline.log) RETURNS json LANGUAGE sql STABLE AS $$
  SELECT json_build_array(l.xid, NULL, (date_part('epoch', l.at) * 1e6)::bigint, l.columns, l.version,
    l.relation, l.names, l.old_values::varchar(200)[],
    CASE WHEN starts_with(l.relation, '@') THEN l.new_values ELSE l.new_values::varchar(200)[]::text[] END)
$$;

-- The same changes in at most `most` tags: the busiest tables, and then the busiest own tags, are given
-- whole. NULL means that even counting them would take too long.
CREATE FUNCTION freshline.summary(since pg_snapshot, upto pg_snapshot, most integer) RETURNS json[]
LANGUAGE sql STABLE AS $$
  WITH sizes AS (
    SELECT relation, count(*) AS size, min(xid) AS first, max(xid) AS last, max(at) AS at,
      bit_or(columns) AS columns,
      sum(greatest(1, coalesce(cardinality(old_values), 0) + coalesce(cardinality(new_values), 0))) AS tags
    FROM (SELECT * FROM freshline.changes(since, upto) LIMIT 5 * most) l GROUP BY relation
  ), judged AS (
    SELECT *, sum(tags) OVER queue + count(*) OVER () - row_number() OVER queue > most AS whole
    FROM sizes WINDOW queue AS (ORDER BY starts_with(relation, '@') DESC, tags, relation)
  )
  SELECT ARRAY(
    SELECT json_build_array(first, last, (date_part('epoch', at) * 1e6)::bigint, columns, NULL, relation,
      NULL, NULL, NULL)
    FROM judged WHERE whole
    UNION ALL
    SELECT freshline.change(l) FROM freshline.changes(since, upto) l
    WHERE relation = ANY (ARRAY(SELECT relation FROM judged WHERE NOT whole)))
  FROM sizes HAVING coalesce(sum(size), 0) < 5 * most
$$;

-- All that a node learns in one snapshot, or NULL if there is no current epoch. STABLE makes the whole
-- body share the caller's snapshot. The settings keep a plan that was made on an empty log from scanning.
CREATE FUNCTION freshline.poll(
  since pg_snapshot, epoch bigint, member bigint, most integer, outline freshline.outline, digest bigint
) RETURNS text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
  upto pg_snapshot := pg_current_snapshot();
  few constant integer := most / 100;
  state record;
  floor pg_snapshot;
  changes json[];
BEGIN
  SELECT e.token, e.floor, m.lease,
    EXISTS (SELECT FROM freshline.members WHERE id = member AND NOT expelled) AS registered
  INTO state FROM freshline.current_epoch e, freshline.meta m WHERE e.one AND m.one;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  IF epoch IS DISTINCT FROM state.token
    OR pg_snapshot_xmax(since) NOT BETWEEN pg_snapshot_xmax(state.floor) AND pg_snapshot_xmax(upto)
  THEN
    floor := state.floor;
  ELSIF pg_snapshot_xmin(since) < pg_snapshot_xmax(state.floor) THEN
    floor := (SELECT state.floor FROM pg_snapshot_xip(since) x WHERE pg_visible_in_snapshot(x, state.floor) LIMIT 1);
  END IF;
  since := coalesce(floor, since);
  changes := ARRAY(SELECT freshline.change(l) FROM freshline.changes(since, upto) l LIMIT few);
  IF cardinality(changes) >= few THEN
    changes := freshline.summary(since, upto, most);
    IF changes IS NULL THEN
      floor := upto;
      changes := '{}';
    END IF;
  END IF;
  RETURN json_build_object('epoch', state.token, 'snapshot', upto, 'floor', floor,
    'lease', date_part('epoch', state.lease), 'registered', state.registered,
    'intact', freshline.digest(outline) = digest, 'changes', changes);
END $$;

-- Appends tags in the caller's transaction: [{"table": "@prices", "column": "", "value": "eu"}].
CREATE FUNCTION freshline.append(tags json, quiet boolean DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF EXISTS (SELECT FROM json_array_elements(tags) tag WHERE coalesce(tag->>'table', '') = '') THEN
    RAISE invalid_parameter_value USING MESSAGE = 'each tag needs a "table", such as {"table": "@prices"}';
  END IF;
  INSERT INTO freshline.log (columns, version, quiet, relation, names, new_values)
  SELECT 9223372036854775807, t.version, append.quiet, "table",
    CASE WHEN value IS NOT NULL THEN ARRAY[coalesce("column", '')] END,
    CASE WHEN value IS NOT NULL THEN ARRAY[value] END
  FROM json_to_recordset(tags) t ("table" text, "column" text, value text, version bigint);
  RETURN json_array_length(tags);
END $$;

-- Does one step of pruning, if no other node is at it. True means that there is more to delete.
CREATE FUNCTION freshline.prune(retention interval, patience interval, most_rows bigint, batch integer)
RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  state freshline.epoch;
  mark pg_snapshot;
  hold xid8;
  waiting record;
  deleted record;
BEGIN
  IF NOT pg_try_advisory_xact_lock(hashtext('freshline'), 1) THEN
    RETURN false;
  END IF;
  SELECT * INTO state FROM freshline.current_epoch;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  -- The mark comes before any write: a snapshot of a transaction that has an id counts that id as finished.
  INSERT INTO freshline.marks SELECT clock_timestamp(), pg_current_snapshot()
  WHERE NOT EXISTS (SELECT FROM freshline.marks WHERE at BETWEEN now() - least(retention / 8, '1 min') AND now());
  IF FOUND THEN
    DELETE FROM freshline.answers WHERE at < now() - interval '10 min';
  END IF;
  SELECT snapshot INTO mark FROM freshline.marks WHERE at <= clock_timestamp() - retention
  ORDER BY pg_snapshot_xmax(snapshot) DESC LIMIT 1;
  IF FOUND THEN
    DELETE FROM freshline.marks WHERE pg_snapshot_xmax(snapshot) <= pg_snapshot_xmax(mark);
    state.floor := mark;
    state.sweep := '0';
  ELSIF state.sweep IS NULL THEN
    RETURN false;
  END IF;

  hold := pg_snapshot_xmax(state.floor);
  FOR waiting IN
    SELECT s.namespace, s.name, l.xid, l.at
    FROM freshline.subscribers s, LATERAL (SELECT * FROM freshline.pending(s.cursor, 1) ORDER BY xid LIMIT 1) l
    WHERE l.xid < hold
  LOOP
    IF waiting.at > now() - patience
      AND (SELECT reltuples < most_rows FROM pg_class WHERE oid = 'freshline.log'::regclass)
    THEN
      hold := least(hold, waiting.xid);
    ELSE
      UPDATE freshline.subscribers
      SET losses = losses + 1, cursor = cursor || freshline.cursor_at(state.floor, state.home)
      WHERE (namespace, name) = (waiting.namespace, waiting.name);
    END IF;
  END LOOP;

  WITH gone AS (
    DELETE FROM freshline.log WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM freshline.log
      WHERE xid >= state.sweep AND xid < hold AND pg_visible_in_snapshot(xid, state.floor)
      ORDER BY xid LIMIT batch))
    RETURNING xid
  ) SELECT count(*) = batch AS more, max(xid) AS last INTO deleted FROM gone;
  UPDATE freshline.epoch SET floor = state.floor, sweep = CASE WHEN deleted.more THEN deleted.last END;
  RETURN deleted.more;
END $$;

-- A cursor has passed all that the snapshot `since` sees. Part of the way to the snapshot `upto`, it has
-- also passed the rows up to (`xid`, `at`). It remembers the epoch, the losses and the fingerprints that it
-- has accounted for: where one differs, changes may be missing.
CREATE FUNCTION freshline.cursor_at(since pg_snapshot, home text) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object('home', home, 'since', since, 'upto', NULL, 'xid', '0', 'at', '-infinity');

-- The cursor, or the floor if its transaction ids are those of another cluster.
CREATE FUNCTION freshline.usable(cursor jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN (
  SELECT CASE WHEN cursor->>'home' = home AND pg_snapshot_xmax(coalesce(cursor->>'upto', cursor->>'since')::pg_snapshot)
    <= pg_snapshot_xmax(pg_current_snapshot())
  THEN cursor ELSE cursor || freshline.cursor_at(floor, home) END
  FROM freshline.current_epoch);

-- The first rows after (`past_xid`, `past_at`) that `upto` sees and `since` does not, with all ties.
CREATE FUNCTION freshline.page(since pg_snapshot, upto pg_snapshot, past_xid xid8, past_at timestamptz, most integer)
RETURNS SETOF freshline.log LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  late xid8;
  given integer;
BEGIN
  FOR late IN
    SELECT x FROM pg_snapshot_xip(since) x WHERE x >= past_xid AND pg_visible_in_snapshot(x, upto) ORDER BY x
  LOOP
    RETURN QUERY SELECT * FROM freshline.log
    WHERE xid = late AND at > CASE WHEN late = past_xid THEN past_at ELSE '-infinity' END
    ORDER BY at FETCH FIRST (most) ROWS WITH TIES;
    GET DIAGNOSTICS given = ROW_COUNT;
    most := most - given;
    IF most <= 0 THEN
      RETURN;
    END IF;
  END LOOP;
  IF past_xid < pg_snapshot_xmax(since) THEN
    past_xid := pg_snapshot_xmax(since);
    past_at := '-infinity';
  END IF;
  RETURN QUERY SELECT * FROM freshline.log
  WHERE (xid, at) > (past_xid, past_at) AND xid < pg_snapshot_xmax(upto) AND pg_visible_in_snapshot(xid, upto)
  ORDER BY xid, at FETCH FIRST (most) ROWS WITH TIES;
END $$;

-- The first rows that a cursor has not passed: of the way to its `upto`, and of what came after that.
CREATE FUNCTION freshline.pending(cursor jsonb, most integer) RETURNS SETOF freshline.log LANGUAGE sql STABLE AS $$
  SELECT l.* FROM freshline.usable(cursor) c, LATERAL (
    SELECT * FROM freshline.page((c->>'since')::pg_snapshot, (c->>'upto')::pg_snapshot, (c->>'xid')::xid8,
      (c->>'at')::timestamptz, most)
    UNION ALL
    SELECT * FROM freshline.page(coalesce(c->>'upto', c->>'since')::pg_snapshot, pg_current_snapshot(), '0',
      '-infinity', most)) l
$$;

-- The fingerprint of each table that a subscriber gets. Own tags, and tables that are gone, have zero.
CREATE FUNCTION freshline.feed_fingerprints(definition jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN (
    WITH feeds AS (
      SELECT feed, c.oid AS id FROM jsonb_object_keys(definition->'feeds') feed
      LEFT JOIN freshline.watches ON relation = feed
      LEFT JOIN pg_namespace n ON nspname = schema_name
      LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = table_name
    )
    SELECT jsonb_object_agg(feed, coalesce(fingerprint, 0))
    FROM feeds LEFT JOIN freshline.fingerprints(ARRAY(SELECT id FROM feeds)) ON root = id);
END $$;

-- Adds a subscriber that starts now, or redefines one that keeps its place.
CREATE FUNCTION freshline.subscribe(namespace text, name text, definition jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO freshline.subscribers AS s (namespace, name, definition, cursor)
  SELECT namespace, name, definition, freshline.cursor_at(pg_current_snapshot(), home) || jsonb_build_object(
    'epoch', token, 'losses', 0, 'fingerprints', freshline.feed_fingerprints(definition))
  FROM freshline.current_epoch
  ON CONFLICT (namespace, name) DO UPDATE SET definition = excluded.definition, cursor = jsonb_set(
    s.cursor, '{fingerprints}', (excluded.cursor->'fingerprints') || (s.cursor->'fingerprints'))
$$;

-- One page for a subscriber, with the cursors before and after it. NULL if there is no current epoch.
CREATE FUNCTION freshline.fetch(service text, subscriber text, given jsonb, most integer) RETURNS text
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
DECLARE
  state freshline.epoch;
  s freshline.subscribers;
  before jsonb;
  after jsonb;
  upto pg_snapshot;
  page record;
BEGIN
  SELECT * INTO state FROM freshline.current_epoch;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  SELECT * INTO s FROM freshline.subscribers WHERE namespace = service AND name = subscriber;
  IF NOT FOUND THEN
    RETURN '{}';
  END IF;
  -- A cursor from before a crash may count ids as passed that have since been used again.
  before := freshline.usable(CASE WHEN (given->>'epoch')::bigint = state.token THEN given ELSE s.cursor END);
  upto := coalesce((before->>'upto')::pg_snapshot, pg_current_snapshot());
  SELECT count(*) AS size, max(xid) AS xid, (array_agg(at ORDER BY xid DESC, at DESC))[1] AS at,
    json_agg(json_build_array(xid, NULL, (date_part('epoch', at) * 1e6)::bigint, columns, version, relation,
      names, old_values, new_values) ORDER BY at, ordinality)
      FILTER (WHERE quiet IS NOT TRUE AND s.definition->'feeds' ? relation) AS changes
  INTO page FROM freshline.page((before->>'since')::pg_snapshot, upto, (before->>'xid')::xid8,
    (before->>'at')::timestamptz, most) WITH ORDINALITY;
  after := CASE WHEN page.size < most THEN freshline.cursor_at(upto, state.home)
    ELSE before || jsonb_build_object('upto', upto, 'xid', page.xid, 'at', page.at) END
    || jsonb_build_object('epoch', state.token, 'losses', s.losses, 'fingerprints', CASE
      WHEN (before->>'epoch')::bigint = state.token AND before->>'since' = pg_current_snapshot()::text
      THEN before->'fingerprints' ELSE freshline.feed_fingerprints(s.definition) END);
  RETURN json_build_object('page', json_build_object(
    'subscriber', s.definition, 'before', before, 'after', after, 'size', page.size,
    'changes', coalesce(page.changes, '[]'), 'now', (date_part('epoch', now()) * 1e6)::bigint,
    'more', EXISTS (SELECT FROM freshline.pending(after, 1))));
END $$;

PERFORM freshline.renew();
END IF;

CREATE OR REPLACE FUNCTION freshline.code_revision(functions name[]) RETURNS bigint
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
RETURN (
-- The revision of the operators and casts that are not built in, and of the functions with these names.
SELECT coalesce(sum(hashtext(xmin::text)), 0) FROM (
  SELECT xmin FROM pg_operator WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_proc WHERE proname = ANY (functions) AND prorettype <> 'trigger'::regtype
) code
);
END $$;

INSERT INTO freshline.namespaces VALUES ('default', '{"notes":{"by":["id"],"columns":["id","title","version"],"every_column":true,"version":null,"keys":["id"]}}')
ON CONFLICT (name) DO UPDATE SET watches = excluded.watches;

CREATE OR REPLACE FUNCTION freshline.freshline_notes_704c9df08ffe6a2d() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $trigger$
-- The writer's search path applies here, so every name is qualified. Each expression that runs is set up
-- again in each transaction, at a cost for each function and operator in it.
DECLARE
  changed pg_catalog.int8;
  raised pg_catalog.int8;
  was pg_catalog.text[];
  is_now pg_catalog.text[];
  is_busy pg_catalog.bool;
BEGIN
  BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      changed := CASE WHEN OLD."id" OPERATOR(pg_catalog.=) NEW."id" OR OLD."id" IS NULL AND NEW."id" IS NULL THEN 0::pg_catalog.int8 ELSE 1 END
        OPERATOR(pg_catalog.|) CASE WHEN OLD."title" OPERATOR(pg_catalog.=) NEW."title" OR OLD."title" IS NULL AND NEW."title" IS NULL THEN 0::pg_catalog.int8 ELSE 2 END
        OPERATOR(pg_catalog.|) CASE WHEN OLD."version" OPERATOR(pg_catalog.=) NEW."version" OR OLD."version" IS NULL AND NEW."version" IS NULL THEN 0::pg_catalog.int8 ELSE 4 END;
      IF changed OPERATOR(pg_catalog.=) 0 AND pg_catalog.record_image_eq(OLD, NEW) THEN
        RETURN NULL;
      END IF;
      changed := changed OPERATOR(pg_catalog.|) 1152921504606846976;
      is_now := ARRAY[NEW."id"::pg_catalog.text];
      IF (changed OPERATOR(pg_catalog.&) 1::pg_catalog.int8) OPERATOR(pg_catalog.>) 0 THEN
        was := ARRAY[OLD."id"::pg_catalog.text];
      END IF;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
      changed := 4611686018427387903;
      is_now := ARRAY[NEW."id"::pg_catalog.text];
    ELSE
      changed := 4611686018427387903;
      was := ARRAY[OLD."id"::pg_catalog.text];
    END IF;
  EXCEPTION WHEN OTHERS THEN
    -- A migration has dropped, renamed or retyped a column. The write goes on, and the whole table is logged.
    INSERT INTO freshline.log (columns, relation) VALUES (4611686018427387903, 'notes');
    RETURN NULL;
  END;
  INSERT INTO freshline.log (columns, version, relation, names, old_values, new_values)
  VALUES (changed, raised, 'notes', ARRAY['id'], was, is_now);
  RETURN NULL;
END
-- column types 5dc3fbb9b64dfe2c
$trigger$;
CREATE OR REPLACE TRIGGER freshline_notes_704c9df08ffe6a2d AFTER INSERT OR UPDATE OR DELETE ON "public"."notes"
FOR EACH ROW EXECUTE FUNCTION freshline.freshline_notes_704c9df08ffe6a2d();
ALTER TABLE "public"."notes" ENABLE ALWAYS TRIGGER freshline_notes_704c9df08ffe6a2d;

INSERT INTO freshline.watches VALUES ('notes', 'public', 'notes', '{"by":["id"],"columns":["id","title","version"],"every_column":true,"version":null,"keys":["id"]}')
ON CONFLICT (relation) DO UPDATE SET watch = excluded.watch;

PERFORM freshline.renew();
PERFORM freshline.subscribe('default', 'search', '{"subscription":{"name":"search","tables":["notes"],"by":[],"columns":[]},"feeds":{"notes":{"key":["id"],"columns":[]}}}');

-- The GRANTs for the role that Freshline connects as. Repeat this for any other.
PERFORM freshline.grant_to(rolname) FROM pg_roles WHERE rolname = 'service' AND rolname <> current_user;

UPDATE freshline.meta SET lease = interval '2000000 microseconds',
  embargo = greatest(embargo, CASE WHEN lease > interval '2000000 microseconds' THEN clock_timestamp() + lease END);

END
$freshline$;
