-- What a new session of this role begins with, whatever a pooler's other clients have set since.
BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
SET LOCAL SESSION AUTHORIZATION DEFAULT;
SET LOCAL role TO DEFAULT;
SET LOCAL extra_float_digits = 1;
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT json_build_object(
  'version', current_setting('server_version_num')::integer / 10000,
  'is_windows', version() ~ 'Visual C|msvc|windows|mingw',
  'login', session_user,
  'database', concat_ws(' ',
    format('postgres %s %I', system_identifier, current_database()),
    -- An extension's overloads may change answers while no node is running.
    (SELECT string_agg(extname || ' ' || extversion, ' ' ORDER BY extname) FROM pg_extension WHERE oid >= 16384)),
  'usable_schemas', ARRAY(SELECT nspname FROM pg_namespace WHERE has_schema_privilege(oid, 'USAGE')),
  -- These are not in pg_settings until the session has used the extension. NULL resets a setting.
  'trigram_settings', (
    SELECT coalesce(json_object_agg(name, coalesce(nullif(set_config(name, NULL, true), ''), usual)::real::text), '{}')
    FROM pg_extension, (VALUES
      ('pg_trgm.similarity_threshold', '0.3'), ('pg_trgm.word_similarity_threshold', '0.6'),
      ('pg_trgm.strict_word_similarity_threshold', '0.5')) thresholds (name, usual)
    WHERE extname = 'pg_trgm'),
  'deadlock_timeout', (SELECT reset_val::bigint FROM pg_settings WHERE name = 'deadlock_timeout'),
  'settings', (
    SELECT jsonb_object_agg(name, reset_val) || jsonb_build_object('role', current_setting('role'))
    FROM pg_settings WHERE name IN (
      'search_path', 'row_security', 'default_text_search_config', 'lc_monetary', 'lc_numeric', 'lc_time',
      'timezone_abbreviations', 'array_nulls', 'xmlbinary', 'xmloption', 'gin_fuzzy_search_limit'))
)::text FROM pg_control_system();
ROLLBACK;
