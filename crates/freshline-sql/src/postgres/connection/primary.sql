-- A name or a pooler may lead one connection to a standby while the polls reach the primary.
DO $$ BEGIN
  IF pg_catalog.pg_is_in_recovery() THEN
    RAISE cannot_connect_now USING MESSAGE = 'source.url must lead to the primary, and this server is a standby';
  END IF;
END $$;
