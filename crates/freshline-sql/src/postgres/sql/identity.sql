SELECT json_build_array(
  current_setting('server_version_num')::integer / 10000,
  concat_ws(' ',
    format('postgres %s %I %I %s', system_identifier, current_database(), current_user, current_setting('search_path')),
    -- An extension's overloads may change answers while no node is running.
    (SELECT string_agg(extname || ' ' || extversion, ' ' ORDER BY extname) FROM pg_extension WHERE oid >= 16384))
)::text FROM pg_control_system()
