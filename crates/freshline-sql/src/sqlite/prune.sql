CREATE TRIGGER {name} AFTER INSERT ON freshline_log
WHEN new.id % 100 = 0 AND NOT EXISTS (SELECT 1 FROM freshline_subscribers)
BEGIN
  DELETE FROM freshline_log WHERE id < (
    SELECT max(id) FROM (SELECT id, at FROM freshline_log ORDER BY id LIMIT 300)
    WHERE at NOT BETWEEN new.at - {retention} AND new.at + 86400000);
END
