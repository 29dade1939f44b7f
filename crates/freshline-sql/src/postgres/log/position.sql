SELECT json_build_array(token, pg_current_snapshot(), pg_current_xact_id())::text FROM freshline.current_epoch
