-- Changes the settings that differ, and gives the server's start time. Every name is qualified, because
-- the search path is still whatever the session's last user left.
SELECT EXTRACT(epoch FROM pg_catalog.pg_postmaster_start_time()),
  pg_catalog.count(pg_catalog.set_config(name, value, {local}))
FROM (VALUES {settings}) pinned (name, value)
WHERE (pg_catalog.current_setting(name, true) OPERATOR(pg_catalog.=) value) IS NOT TRUE;
