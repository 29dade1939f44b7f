-- How the schema freshline stands. Any role may ask this, whether or not anything is installed.
SELECT json_build_object(
  'manifest_hash', (SELECT hashtextextended(prosrc, 0) FROM pg_proc WHERE proname = 'manifest' AND pronamespace = n.oid),
  'has_tables', EXISTS (SELECT FROM pg_class WHERE relname = 'current_epoch' AND relnamespace = n.oid),
  'is_owner', coalesce(pg_has_role(nspowner, 'USAGE'), true),
  'is_published', EXISTS (SELECT FROM pg_publication WHERE puballtables) AND NOT EXISTS (
    SELECT FROM pg_class WHERE relname = 'freshline_log' AND relnamespace = n.oid AND relpersistence = 'u')
)::text FROM (SELECT) one LEFT JOIN pg_namespace n ON nspname = 'freshline'
