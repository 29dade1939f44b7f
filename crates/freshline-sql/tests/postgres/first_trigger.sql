-- The trigger function that release 0.1.0 wrote for the test that includes this.
CREATE OR REPLACE FUNCTION freshline.freshline_notes_704c9df08ffe6a2d()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
AS $function$
-- Every name is qualified, since the writer's search path applies here.
DECLARE
  changed pg_catalog.int8 := 4611686018427387903;
  raised pg_catalog.int8;
  was pg_catalog.text[];
  is_now pg_catalog.text[];
BEGIN
  IF pg_catalog.current_setting('freshline.freshline_notes_704c9df08ffe6a2d', true) OPERATOR(pg_catalog.=) 'whole' THEN
    RETURN NULL;
  END IF;
  BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      changed := CASE WHEN pg_catalog.record_image_ne(ROW(OLD."id"), ROW(NEW."id")) THEN 1 ELSE 0 END
        OPERATOR(pg_catalog.|) CASE WHEN pg_catalog.record_image_ne(ROW(OLD."title"), ROW(NEW."title")) THEN 2 ELSE 0 END;
      IF changed OPERATOR(pg_catalog.=) 0 THEN
        RETURN NULL;
      END IF;
      is_now := ARRAY[NEW."id"::pg_catalog.text];
      was := ARRAY[OLD."id"::pg_catalog.text];
      IF was OPERATOR(pg_catalog.=) is_now THEN
        was := NULL;
      END IF;
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
      is_now := ARRAY[NEW."id"::pg_catalog.text];
    ELSE
      was := ARRAY[OLD."id"::pg_catalog.text];
    END IF;
  EXCEPTION WHEN OTHERS THEN
    -- A migration has dropped, renamed or retyped a column. The write goes on, and the whole table is logged.
    INSERT INTO freshline.log (columns, relation) VALUES (4611686018427387903, 'notes');
    RETURN NULL;
  END;
  -- A bulk write is logged once, as the whole table. The statistics also cover the session's last second,
  -- so they only decide when to start counting. The setting is rolled back together with the log row.
  IF pg_catalog.pg_stat_get_xact_tuples_updated(TG_RELID)
    OPERATOR(pg_catalog.+) pg_catalog.pg_stat_get_xact_tuples_inserted(TG_RELID)
    OPERATOR(pg_catalog.+) pg_catalog.pg_stat_get_xact_tuples_deleted(TG_RELID) OPERATOR(pg_catalog.>) 20000
  THEN
    IF pg_catalog.length(pg_catalog.set_config('freshline.freshline_notes_704c9df08ffe6a2d',
      pg_catalog.concat(pg_catalog.current_setting('freshline.freshline_notes_704c9df08ffe6a2d', true), '.'), true)) OPERATOR(pg_catalog.>) 1000
    THEN
      PERFORM pg_catalog.set_config('freshline.freshline_notes_704c9df08ffe6a2d', 'whole', true);
      INSERT INTO freshline.log (columns, relation) VALUES (4611686018427387903, 'notes');
      RETURN NULL;
    END IF;
  END IF;
  INSERT INTO freshline.log (columns, version, relation, names, old_values, new_values)
  VALUES (changed, raised, 'notes', ARRAY['id'], was, is_now);
  RETURN NULL;
END
-- column types e2b3aa3632da0772
$function$

