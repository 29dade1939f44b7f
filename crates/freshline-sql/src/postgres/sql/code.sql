-- The revision of the operators and casts that are not built in, and of the functions with these names.
SELECT coalesce(sum(hashtext(xmin::text)), 0) FROM (
  SELECT xmin FROM pg_operator WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_cast WHERE oid >= 16384
  UNION ALL SELECT xmin FROM pg_proc WHERE proname = ANY ({functions}) AND prorettype <> 'trigger'::regtype
) code
