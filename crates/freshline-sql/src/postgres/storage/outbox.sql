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
RETURNS SETOF freshline.freshline_changes LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  late xid8;
  given integer;
BEGIN
  FOR late IN
    SELECT x FROM pg_snapshot_xip(since) x WHERE x >= past_xid AND pg_visible_in_snapshot(x, upto) ORDER BY x
  LOOP
    RETURN QUERY SELECT * FROM freshline.freshline_changes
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
  RETURN QUERY SELECT * FROM freshline.freshline_changes
  WHERE (xid, at) > (past_xid, past_at) AND xid < pg_snapshot_xmax(upto) AND pg_visible_in_snapshot(xid, upto)
  ORDER BY xid, at FETCH FIRST (most) ROWS WITH TIES;
END $$;

-- The first rows that a cursor has not passed: of the way to its `upto`, and of what came after that.
CREATE FUNCTION freshline.pending(cursor jsonb, most integer) RETURNS SETOF freshline.freshline_changes LANGUAGE sql STABLE AS $$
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
      CROSS JOIN jsonb_extract_path(freshline.manifest(), 'watches', feed) watched
      LEFT JOIN pg_namespace n ON nspname = (watched->>'schema')::name
      LEFT JOIN pg_class c ON relnamespace = n.oid AND relname = (watched->>'table')::name
    )
    SELECT jsonb_object_agg(feed, coalesce(fingerprint, 0))
    FROM feeds LEFT JOIN freshline.fingerprints(ARRAY(SELECT id FROM feeds)) ON root = id);
END $$;

-- Adds a subscriber that starts now, or redefines one that keeps its place.
CREATE FUNCTION freshline.subscribe(namespace text, name text, definition jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO freshline.freshline_subscribers AS s (namespace, name, definition, cursor)
  SELECT namespace, name, definition, freshline.cursor_at(pg_current_snapshot(), home) || jsonb_build_object(
    'epoch', token, 'losses', 0, 'fingerprints', freshline.feed_fingerprints(definition))
  FROM freshline.current_epoch
  ON CONFLICT (namespace, name) DO UPDATE SET definition = excluded.definition, cursor = jsonb_set(
    s.cursor, '{fingerprints}', (excluded.cursor->'fingerprints') || (s.cursor->'fingerprints'))
$$;

-- Whether a subscriber gets a row of the log. One that purges a CDN lists `@*`. It gets every own tag, and also
-- the quiet rows that nodes write, since a purge cannot come back as an event.
CREATE FUNCTION freshline.is_for(definition jsonb, relation text, quiet boolean) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN CASE WHEN definition->'feeds' ? '@*'
  THEN definition->'feeds' ? relation OR definition->'subscription'->'tables' ? relation
    OR (starts_with(relation, '@') AND NOT starts_with(relation, '@freshline:'))
  ELSE definition->'feeds' ? relation AND quiet IS NOT TRUE END;

-- One page for a subscriber, with the cursors before and after it. NULL if there is no current epoch.
CREATE FUNCTION freshline.fetch(service text, subscriber text, given jsonb, most integer) RETURNS text
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
DECLARE
  state freshline.freshline_epoch;
  s freshline.freshline_subscribers;
  before jsonb;
  after jsonb;
  upto pg_snapshot;
  page record;
BEGIN
  SELECT * INTO state FROM freshline.current_epoch;
  IF NOT FOUND THEN
    RETURN NULL;
  END IF;
  SELECT * INTO s FROM freshline.freshline_subscribers WHERE namespace = service AND name = subscriber;
  IF NOT FOUND THEN
    -- NULL makes the caller put back the row of a subscriber that is still installed.
    RETURN CASE WHEN freshline.manifest()->'subscribers'->service->subscriber IS NULL THEN '{}' END;
  END IF;
  -- A cursor from before a crash may count ids as passed that have since been used again.
  before := freshline.usable(CASE WHEN (given->>'epoch')::bigint = state.token THEN given ELSE s.cursor END);
  upto := coalesce((before->>'upto')::pg_snapshot, pg_current_snapshot());
  SELECT count(*) AS size, max(xid) AS xid, (array_agg(at ORDER BY xid DESC, at DESC))[1] AS at,
    json_agg(json_build_array(xid, NULL, (date_part('epoch', at) * 1e6)::bigint, columns, version, relation,
      names, old_values, new_values) ORDER BY at, ordinality)
      FILTER (WHERE freshline.is_for(s.definition, relation, quiet)) AS changes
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
