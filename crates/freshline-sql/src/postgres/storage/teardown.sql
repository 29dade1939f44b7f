-- Drops Freshline's own objects, and the schema unless it holds something else.
DECLARE
  tables text := (SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
    WHERE oid IN (SELECT freshline.own_relations()) AND relkind = 'r');
BEGIN
  LOCK TABLE freshline.current_epoch IN ACCESS EXCLUSIVE MODE;
  EXECUTE (
    SELECT coalesce('DROP FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || ' CASCADE', 'SELECT') FROM pg_proc
    WHERE pronamespace = 'freshline'::regnamespace AND prorettype = 'trigger'::regtype
      AND proname ~ '^freshline_.*_[0-9a-f]{16}$');
  EXECUTE format('DROP TABLE %s CASCADE', tables);
@drop_routines@
  BEGIN
    DROP SCHEMA freshline;
  EXCEPTION WHEN dependent_objects_still_exist THEN
    NULL;
  END;
END;
