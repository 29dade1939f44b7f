-- The epoch, a snapshot, and a new transaction id that no earlier poll can have seen.
SELECT json_build_array(token, pg_current_snapshot(), pg_current_xact_id())::text FROM freshline.current_epoch
