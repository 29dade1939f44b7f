
  -- After a bulk write has been logged as the whole table, the setting says where that row is. Any writer can
  -- change a setting, so only the row itself is believed.
  IF pg_catalog.current_setting({setting}, true) OPERATOR(pg_catalog.^@) '(' THEN
    SELECT l.xid OPERATOR(pg_catalog.=) pg_catalog.pg_current_xact_id() AND l.names IS NULL
      AND l.relation OPERATOR(pg_catalog.=) {relation} AND l.columns OPERATOR(pg_catalog.=) {data}
    INTO is_logged FROM freshline.freshline_log l
    WHERE l.ctid OPERATOR(pg_catalog.=) pg_catalog.current_setting({setting})::pg_catalog.tid;
    IF is_logged THEN
      RETURN NULL;
    END IF;
    PERFORM pg_catalog.set_config({setting}, '', true);
  END IF;
