-- Waiting for another node is harmless. Waiting for a table while holding another could deadlock with an
-- application that is emptying them all, so that wait is short.
SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock(hashtext('freshline'), 1);
SET LOCAL lock_timeout = '200ms';
SELECT freshline.renew();
COMMIT
