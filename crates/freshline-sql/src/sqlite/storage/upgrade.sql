-- Copies the rows of format 1 into the present tables.
INSERT OR IGNORE INTO _cf_freshline_meta SELECT one, 2, epoch, lease_ms FROM freshline_meta;
INSERT OR IGNORE INTO _cf_freshline_log
SELECT * FROM freshline_log
WHERE NOT EXISTS (SELECT 1 FROM _cf_freshline_log);
INSERT OR IGNORE INTO _cf_freshline_namespaces SELECT * FROM freshline_namespaces;
INSERT OR IGNORE INTO _cf_freshline_watches SELECT * FROM freshline_watches;
INSERT OR IGNORE INTO _cf_freshline_subscribers SELECT * FROM freshline_subscribers;
INSERT INTO _cf_freshline_records (record) SELECT record FROM freshline_records ORDER BY id;
