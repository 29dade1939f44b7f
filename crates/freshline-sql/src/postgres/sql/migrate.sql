SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock(hashtext('freshline'), 2);
-- The application's writes queue behind a migration that waits for a lock, so it must not wait long.
SET LOCAL lock_timeout = '5s';
