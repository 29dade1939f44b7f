
-- The writer's search path applies here, so every name is qualified. Each expression that runs is set up
-- again in each transaction, at a cost for each function and operator in it.
DECLARE
  changed pg_catalog.int8;
  raised pg_catalog.int8;
  was pg_catalog.text[];
  is_now pg_catalog.text[];
  is_busy pg_catalog.bool;
  is_logged pg_catalog.bool;
  place pg_catalog.tid;
BEGIN{skip}
  BEGIN
    IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' THEN
      changed := {changed};
      IF changed OPERATOR(pg_catalog.=) 0{and_same} THEN
        RETURN NULL;
      END IF;{update}
      is_now := {new};
      IF (changed OPERATOR(pg_catalog.&) {keys}::pg_catalog.int8) OPERATOR(pg_catalog.>) 0 THEN
        was := {old};
      END IF;{updated}
    ELSIF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN
      changed := {data};
      is_now := {new};{inserted}
    ELSE
      changed := {data};
      was := {old};{deleted}
    END IF;
  EXCEPTION WHEN OTHERS THEN
    -- A migration has dropped, renamed or retyped a column. The write goes on, and the whole table is logged.
    INSERT INTO freshline.freshline_log (columns, relation) VALUES ({data}, {relation});
    RETURN NULL;
  END;{count}
  INSERT INTO freshline.freshline_log (columns, version, relation, names, old_values, new_values)
  VALUES (changed, raised, {relation}, {names}, was, is_now);
  RETURN NULL;
END
