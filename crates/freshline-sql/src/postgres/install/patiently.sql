
-- Writers queue behind whoever waits for their table. So each attempt waits only briefly for its locks, then lets
-- go of them all and sleeps. It waits for less than deadlock_timeout, so no writer is ever chosen as a victim.
DECLARE
  callers_path text := pg_catalog.current_setting('search_path');
  callers_timeout text := pg_catalog.current_setting('lock_timeout');
  detection interval := pg_catalog.current_setting('deadlock_timeout');
  began timestamptz;
  patience interval;
  attempt_ends timestamptz;
  locks text[];
  next_lock text;
  busy_locks text[] := '{}';
  manifest_hash bigint;
BEGIN
-- Step 0 is all the steps together. They are taken one by one only if their tables are never free at one moment.
<<steps>>
FOR step IN 0..@count@ LOOP
IF step > 0 THEN
  COMMIT;
END IF;
SET LOCAL search_path = pg_catalog, pg_temp;
began := clock_timestamp();
FOR attempt IN 0..1000000 LOOP
  patience := least(interval '50 ms' * 2 ^ (attempt % 5), interval '500 ms', detection / 2);
  BEGIN
    next_lock := NULL;
    IF NOT pg_try_advisory_xact_lock(hashtext('freshline'), 2) THEN
      RAISE lock_not_available;
    END IF;
    SELECT hashtextextended(prosrc, 0) INTO manifest_hash
    FROM pg_proc WHERE proname = 'manifest' AND pronamespace = to_regnamespace('freshline');
    IF @is_overtaken@ THEN
      RAISE serialization_failure USING MESSAGE = 'another installation came in between';
    END IF;
    -- Tables that were busy come first, the latest foremost, which finds the order in which writers take them.
    -- Otherwise a parent comes before its partitions.
    locks := ARRAY(
      WITH RECURSIVE family (id, depth) AS (
        SELECT to_regclass(watched)::oid, 0 FROM unnest(@tables@::text[]) WITH ORDINALITY t (watched, number)
        WHERE step IN (0, number)
        UNION
        SELECT inhrelid, depth + 1 FROM family JOIN pg_inherits ON inhparent = id
      ), wanted (id, depth, mode) AS (
        SELECT id, depth, 'SHARE ROW EXCLUSIVE' FROM family
        UNION ALL
        SELECT tgrelid, (tgparentid <> 0)::integer - 2, 'ACCESS EXCLUSIVE' FROM pg_trigger
        JOIN unnest(@dropped@::name[]) WITH ORDINALITY d (dropped, number) ON tgname = dropped
        WHERE step IN (0, number)
      )
      SELECT command FROM wanted JOIN pg_class c ON c.oid = id,
        format('LOCK TABLE ONLY %s IN %s MODE', id::regclass, mode) command
      WHERE relkind IN ('r', 'p') ORDER BY array_position(busy_locks, command), depth, id);
    attempt_ends := clock_timestamp() + patience;
    -- A session that is already waiting looks for a deadlock once, and that moment must not fall into this attempt.
    IF cardinality(locks) <> 1 AND @takes_locks@ AND EXISTS (
      SELECT FROM pg_locks WHERE NOT granted
        AND waitstart + detection BETWEEN clock_timestamp() - patience / 4 AND attempt_ends + patience / 4)
    THEN
      RAISE lock_not_available;
    END IF;
    FOREACH next_lock IN ARRAY locks LOOP
      PERFORM set_config('lock_timeout',
        greatest(1, ceil(date_part('epoch', attempt_ends - clock_timestamp()) * 1000))::text, true);
      EXECUTE next_lock || CASE WHEN clock_timestamp() < attempt_ends THEN '' ELSE ' NOWAIT' END;
    END LOOP;
    next_lock := NULL;
    PERFORM set_config('lock_timeout', ceil(date_part('epoch', patience) * 500)::text, true);

@statements@

    EXIT steps WHEN step = 0;
    EXIT;
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    busy_locks := next_lock || busy_locks;
    IF clock_timestamp() > began + interval '30 s' THEN
      IF step = 0 AND @count@ > 1 THEN
        RAISE WARNING 'the tables were never free at one moment, so each is now committed by itself. Inside a '
          'transaction that fails: run this outside one, or run `freshline install`';
        EXIT;
      END IF;
      RAISE lock_not_available USING MESSAGE = format('for 30 seconds, other transactions held %s',
        coalesce(substring(next_lock FROM 'ONLY (.*) IN '), 'the tables of the schema freshline'));
    END IF;
  END;
  -- Autovacuum yields only to a wait that outlasts deadlock_timeout. Waiting for this weaker lock holds up no writer.
  IF attempt % 5 = 4 AND next_lock IS NOT NULL THEN
    BEGIN
      PERFORM set_config('lock_timeout', ceil(date_part('epoch', detection) * 1500)::text, true);
      EXECUTE regexp_replace(next_lock, '[A-Z]+( ROW)? EXCLUSIVE MODE$', 'SHARE UPDATE EXCLUSIVE MODE');
      -- This lets go of the lock again.
      RAISE lock_not_available;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      -- If that took long, writers have had their rest, and autovacuum must not get time to come back.
      CONTINUE WHEN clock_timestamp() > attempt_ends + detection / 2;
    END;
  END IF;
  PERFORM pg_sleep_for(patience * (1 + 2 * random()));
END LOOP;
END LOOP;
PERFORM set_config('lock_timeout', callers_timeout, true), set_config('search_path', callers_path, true);
END
