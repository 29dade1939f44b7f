-- The server process of this session, if our own start-up packet started it. Most poolers hand out a
-- session that they started themselves, and apply our application_name with SET.
SELECT pg_catalog.pg_backend_pid() FROM pg_catalog.pg_settings
WHERE name OPERATOR(pg_catalog.=) 'application_name' AND source OPERATOR(pg_catalog.=) 'client'
