CREATE TRIGGER freshline_log_filter BEFORE INSERT ON _cf_freshline_log
WHEN new.kind <= {displaced} AND (new.mask = 0 OR new.old_row IS NULL)
BEGIN SELECT RAISE(IGNORE); END
