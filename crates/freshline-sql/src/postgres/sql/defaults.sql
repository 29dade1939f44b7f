-- What a new session of this role begins with, whatever a pooler's other clients have set since.
BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
SET LOCAL SESSION AUTHORIZATION DEFAULT;
SET LOCAL role TO DEFAULT;
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT json_build_object(
  'version', current_setting('server_version_num')::integer / 10000,
  'is_windows', version() ~ 'Visual C|msvc|windows|mingw',
  'login', session_user,
  'database', concat_ws(' ',
    format('postgres %s %I', system_identifier, current_database()),
    -- An extension's overloads may change answers while no node is running.
    (SELECT string_agg(extname || ' ' || extversion, ' ' ORDER BY extname) FROM pg_extension WHERE oid >= 16384)),
  'deadlock_timeout', (SELECT reset_val::bigint FROM pg_settings WHERE name = 'deadlock_timeout'),
  'settings', (
    SELECT jsonb_object_agg(name, reset_val) || jsonb_build_object('role', current_setting('role'))
    FROM pg_settings WHERE name IN (
      'search_path', 'row_security', 'default_text_search_config', 'lc_monetary', 'lc_numeric', 'lc_time',
      'timezone_abbreviations', 'array_nulls', 'xmlbinary', 'xmloption', 'gin_fuzzy_search_limit'))
)::text FROM pg_control_system();
ROLLBACK;
