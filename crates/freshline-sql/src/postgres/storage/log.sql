-- Begins a new epoch unless there is a current one, and puts back the rows that the manifest calls for. They are
-- missing after a schema-only dump, or after a test suite has emptied every table.
CREATE FUNCTION freshline.renew() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  manifest jsonb;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('freshline'), 1);
  -- A restore adds the primary keys after the rows, and would fail on a second copy of one.
  IF (SELECT count(*) < 3 FROM pg_index WHERE indisprimary AND indrelid = ANY (ARRAY[
    'freshline.freshline_epoch', 'freshline.freshline_meta', 'freshline.freshline_subscribers']::regclass[]))
  THEN
    RETURN;
  END IF;
  -- The view comes first, since an upgrade locks it before the tables.
  IF NOT EXISTS (SELECT FROM freshline.current_epoch) OR NOT EXISTS (SELECT FROM freshline.freshline_meta) THEN
    DELETE FROM freshline.freshline_epoch;
    DELETE FROM freshline.freshline_marks;
    DELETE FROM freshline.freshline_members;
    -- A dump brings ids that this cluster has yet to reach. Subscribers get whole-table events instead.
    DELETE FROM freshline.freshline_log WHERE xid >= pg_snapshot_xmax(pg_current_snapshot());
    INSERT INTO freshline.freshline_epoch (token, began, server_started, log_path, home, floor)
    SELECT hashtextextended(gen_random_uuid()::text, 0), clock_timestamp(), pg_postmaster_start_time(),
      pg_relation_filepath('freshline.freshline_log'),
      concat_ws('/', system_identifier, d.oid, 'freshline.freshline_log'::regclass::oid), pg_current_snapshot()
    FROM pg_control_system(), pg_database d WHERE datname = current_database();
  END IF;
  manifest := freshline.manifest();
  INSERT INTO freshline.freshline_meta (format, lease)
  SELECT (manifest->'schema'->>'format')::integer, (manifest->'settings'->>'lease_micros')::bigint * interval '1 microsecond'
  WHERE NOT EXISTS (SELECT FROM freshline.freshline_meta);
  -- A cursor of no epoch gives its subscriber a whole-table event, in place of what was lost.
  INSERT INTO freshline.freshline_subscribers (namespace, name, definition, cursor)
  SELECT service.key, subscriber.key, subscriber.value,
    freshline.cursor_at(floor, home) || '{"epoch": 0, "losses": 0, "fingerprints": {}}'
  FROM freshline.current_epoch, jsonb_each(manifest->'subscribers') service, jsonb_each(service.value) subscriber
  WHERE NOT EXISTS (SELECT FROM freshline.freshline_subscribers WHERE (namespace, name) = (service.key, subscriber.key));
END $$;

-- The rows that `upto` sees and `since` does not. Ids commit out of order, so those that were running at
-- `since` are probed one by one; a scan from the oldest would grow under a long transaction.
CREATE FUNCTION freshline.changes(since pg_snapshot, upto pg_snapshot) RETURNS SETOF freshline.freshline_changes
LANGUAGE sql STABLE AS $$
  SELECT * FROM freshline.freshline_changes
  WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(upto) AND pg_visible_in_snapshot(xid, upto)
  UNION ALL
  SELECT * FROM freshline.freshline_changes
  WHERE xid = ANY (ARRAY(SELECT x FROM pg_snapshot_xip(since) x WHERE pg_visible_in_snapshot(x, upto)))
$$;

-- A row as a node reads it. A tag keeps 200 characters of a table's value.
CREATE FUNCTION freshline.change(l freshline.freshline_changes) RETURNS json LANGUAGE sql STABLE AS $$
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
CREATE FUNCTION freshline.poll(since pg_snapshot, epoch bigint, member bigint, most integer)
RETURNS text LANGUAGE plpgsql STABLE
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
    EXISTS (SELECT FROM freshline.freshline_members WHERE id = member AND NOT expelled) AS registered
  INTO state FROM freshline.current_epoch e, freshline.freshline_meta m WHERE e.one AND m.one;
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
    'lease', date_part('epoch', state.lease), 'registered', state.registered, 'changes', changes);
END $$;

-- Does one step of pruning, if no other node is at it. True means that there is more to delete.
CREATE FUNCTION freshline.prune(retention interval, patience interval, most_rows bigint, batch integer)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  state freshline.freshline_epoch;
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
  -- The snapshot is stored before this transaction writes anything else. Once it has an id, its snapshots count
  -- that id as finished.
  INSERT INTO freshline.freshline_marks SELECT clock_timestamp(), pg_current_snapshot()
  WHERE NOT EXISTS (SELECT FROM freshline.freshline_marks WHERE at BETWEEN now() - least(retention / 8, '1 min') AND now());
  IF FOUND THEN
    DELETE FROM freshline.freshline_answers WHERE at < now() - interval '10 min';
  END IF;
  SELECT snapshot INTO mark FROM freshline.freshline_marks WHERE at <= clock_timestamp() - retention
  ORDER BY pg_snapshot_xmax(snapshot) DESC LIMIT 1;
  IF FOUND THEN
    DELETE FROM freshline.freshline_marks WHERE pg_snapshot_xmax(snapshot) <= pg_snapshot_xmax(mark);
    state.floor := mark;
    state.sweep := '0';
  ELSIF state.sweep IS NULL THEN
    RETURN false;
  END IF;

  hold := pg_snapshot_xmax(state.floor);
  FOR waiting IN
    SELECT s.namespace, s.name, l.xid, l.at
    FROM freshline.freshline_subscribers s, LATERAL (SELECT * FROM freshline.pending(s.cursor, 1) ORDER BY xid LIMIT 1) l
    WHERE l.xid < hold
  LOOP
    IF waiting.at > now() - patience
      AND (SELECT reltuples < most_rows FROM pg_class WHERE oid = 'freshline.freshline_log'::regclass)
    THEN
      hold := least(hold, waiting.xid);
    ELSE
      UPDATE freshline.freshline_subscribers
      SET losses = losses + 1, cursor = cursor || freshline.cursor_at(state.floor, state.home)
      WHERE (namespace, name) = (waiting.namespace, waiting.name);
    END IF;
  END LOOP;

  WITH gone AS (
    DELETE FROM freshline.freshline_log WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM freshline.freshline_log
      WHERE xid >= state.sweep AND xid < hold AND pg_visible_in_snapshot(xid, state.floor)
      ORDER BY xid LIMIT batch))
    RETURNING xid
  ) SELECT count(*) = batch AS more, max(xid) AS last INTO deleted FROM gone;
  UPDATE freshline.freshline_epoch SET floor = state.floor, sweep = CASE WHEN deleted.more THEN deleted.last END;
  RETURN deleted.more;
END $$;
