-- One statement drops them all, since some depend on others.
EXECUTE (
  SELECT coalesce('DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', '), 'SELECT')
  FROM pg_proc WHERE pronamespace = 'freshline'::regnamespace AND @names@ ? proname);
