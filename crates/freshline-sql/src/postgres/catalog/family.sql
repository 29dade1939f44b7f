-- These relations and all their descendants, each with its OID, schema and name.
WITH RECURSIVE family (member) AS (
  SELECT c.oid FROM unnest($1::name[], $2::name[]) wanted (schema_name, table_name)
  JOIN pg_namespace n ON nspname = schema_name JOIN pg_class c ON relnamespace = n.oid AND relname = table_name
  UNION
  SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = member)) FROM family
)
SELECT to_json(ARRAY(
  SELECT json_build_array(c.oid::bigint, nspname, relname)
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (ARRAY(TABLE family))))::text
