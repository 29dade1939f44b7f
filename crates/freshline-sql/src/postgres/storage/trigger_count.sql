
  -- A bulk write is logged once, as the whole table. The statistics also cover the session's last second,
  -- so they only decide when to start counting. The setting is rolled back together with the log row.
  IF is_busy THEN
    IF pg_catalog.length(pg_catalog.set_config({setting},
      pg_catalog.concat(pg_catalog.current_setting({setting}, true), '.'), true)) OPERATOR(pg_catalog.>) 1000
    THEN
      INSERT INTO freshline.freshline_log (columns, relation) VALUES ({data}, {relation}) RETURNING ctid INTO place;
      PERFORM pg_catalog.set_config({setting}, place::pg_catalog.text, true);
      RETURN NULL;
    END IF;
  END IF;
