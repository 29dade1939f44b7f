-- What the first release stored: two namespaces, a subscriber with two events waiting, and an invalidation record.
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE accounts (id INTEGER PRIMARY KEY, name TEXT);
INSERT INTO accounts VALUES(1,'a');
INSERT INTO accounts VALUES(2,'b');
CREATE TABLE notes (id INTEGER PRIMARY KEY, account_id INTEGER REFERENCES Accounts, slug TEXT UNIQUE, title TEXT, version INTEGER NOT NULL DEFAULT 1, views INTEGER NOT NULL DEFAULT 0);
INSERT INTO notes VALUES(1,1,'one','One',1,0);
INSERT INTO notes VALUES(2,1,'two','Two',2,0);
CREATE TABLE freshline_meta (
  one INTEGER PRIMARY KEY CHECK (one = 1),
  format INTEGER NOT NULL,
  epoch INTEGER NOT NULL,
  lease_ms INTEGER NOT NULL
);
INSERT INTO freshline_meta VALUES(1,1,-7944246851241837903,2000);
CREATE TABLE freshline_log (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  nonce INTEGER DEFAULT (random()),
  at INTEGER DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
  kind INTEGER,
  relation TEXT,
  mask INTEGER,
  version INTEGER,
  old_row TEXT,
  new_row TEXT
);
INSERT INTO freshline_log VALUES(1,-4867281780349170494,1798902093214,4,'',0,NULL,NULL,NULL);
INSERT INTO freshline_log VALUES(2,2927390454297373813,1798902093280,0,'notes',2305843009213693904,2,'''account_id'',1,''id'',2','''account_id'',1,''id'',2');
INSERT INTO freshline_log VALUES(3,-2333467598386273517,1798902093344,2,'notes',9223372036854775807,NULL,'id','1');
CREATE TABLE freshline_namespaces (name TEXT PRIMARY KEY, watches TEXT NOT NULL);
INSERT INTO freshline_namespaces VALUES('default','{"notes":{"by":["account_id","id"],"columns":["account_id","id","title","version"],"every_column":true,"version":"version","keys":["id"]}}');
INSERT INTO freshline_namespaces VALUES('other','{"accounts":{"by":["id"],"columns":["id","name"],"every_column":false,"version":null,"keys":[]}}');
CREATE TABLE freshline_watches (
  relation TEXT PRIMARY KEY,
  watch TEXT NOT NULL,
  width INTEGER NOT NULL
);
INSERT INTO freshline_watches VALUES('notes','{"by":["account_id","id"],"columns":["account_id","id","title","version"],"every_column":true,"version":"version","keys":["id"]}',6);
INSERT INTO freshline_watches VALUES('accounts','{"by":["id"],"columns":["id","name"],"every_column":false,"version":null,"keys":[]}',2);
CREATE TABLE freshline_subscribers (
  namespace TEXT NOT NULL,
  name TEXT NOT NULL,
  definition TEXT NOT NULL,
  token INTEGER NOT NULL DEFAULT (random()),
  start TEXT NOT NULL,
  PRIMARY KEY (namespace, name)
);
INSERT INTO freshline_subscribers VALUES('default','search','{"subscription":{"name":"search","tables":["Notes"],"by":[],"columns":[]},"feeds":{"notes":{"key":["id"],"columns":[]}}}',6436472027799137597,'{"id":1,"nonce":-4867281780349170494,"shapes":{"notes":14349736911212841129}}');
CREATE TABLE freshline_records (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  record TEXT NOT NULL
);
INSERT INTO freshline_records VALUES(1,'{"at":"2027-01-02T15:01:33.344781Z","actor":"ann","reason":"a bad import","tags":["notes.id=1"]}');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('freshline_log',3);
INSERT INTO sqlite_sequence VALUES('freshline_records',1);
CREATE TRIGGER freshline_log_prune_04d1fa1c1e49b8ed AFTER INSERT ON freshline_log
WHEN new.id % 100 = 0 AND NOT EXISTS (SELECT 1 FROM freshline_subscribers)
BEGIN
  DELETE FROM freshline_log WHERE id < (
    SELECT max(id) FROM (SELECT id, at FROM freshline_log ORDER BY id LIMIT 300)
    WHERE at NOT BETWEEN new.at - 3600000 AND new.at + 86400000);
END;
CREATE TRIGGER "freshline_notes_insert" AFTER INSERT ON "notes"
BEGIN /* 41eae5e44c0bcced */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'notes', 4611686018427387903, NULL,
    NULL,
    ('''account_id'',' || quote(CASE WHEN length(new."account_id") > 4096 THEN substr(new."account_id", 1, 4096) ELSE new."account_id" END) || ',''id'',' || quote(CASE WHEN length(new."id") > 4096 THEN substr(new."id", 1, 4096) ELSE new."id" END));
END;
CREATE TRIGGER "freshline_notes_delete" AFTER DELETE ON "notes"
BEGIN /* 41eae5e44c0bcced */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'notes', 4611686018427387903, NULL,
    ('''account_id'',' || quote(CASE WHEN length(old."account_id") > 4096 THEN substr(old."account_id", 1, 4096) ELSE old."account_id" END) || ',''id'',' || quote(CASE WHEN length(old."id") > 4096 THEN substr(old."id", 1, 4096) ELSE old."id" END)),
    NULL;
END;
CREATE TRIGGER "freshline_notes_update" AFTER UPDATE ON "notes"
BEGIN /* 41eae5e44c0bcced */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'notes', (((old."id" IS NOT new."id" COLLATE BINARY) << 0) | ((old."account_id" IS NOT new."account_id" COLLATE BINARY) << 1) | ((old."slug" IS NOT new."slug" COLLATE BINARY) << 2) | ((old."title" IS NOT new."title" COLLATE BINARY) << 3) | ((old."version" IS NOT new."version" COLLATE BINARY) << 4) | ((old."views" IS NOT new."views" COLLATE BINARY) << 5) | 2305843009213693888), CASE WHEN typeof(new."version") = 'integer' AND new."version" > old."version" THEN new."version" END,
    ('''account_id'',' || quote(CASE WHEN length(old."account_id") > 4096 THEN substr(old."account_id", 1, 4096) ELSE old."account_id" END) || ',''id'',' || quote(CASE WHEN length(old."id") > 4096 THEN substr(old."id", 1, 4096) ELSE old."id" END)),
    ('''account_id'',' || quote(CASE WHEN length(new."account_id") > 4096 THEN substr(new."account_id", 1, 4096) ELSE new."account_id" END) || ',''id'',' || quote(CASE WHEN length(new."id") > 4096 THEN substr(new."id", 1, 4096) ELSE new."id" END));
END;
CREATE TRIGGER "freshline_notes_insert_over" BEFORE INSERT ON "notes"
BEGIN /* 41eae5e44c0bcced */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 1, 'notes', 4611686018427387903, NULL,
    ('''account_id'',' || quote(CASE WHEN length("notes"."account_id") > 4096 THEN substr("notes"."account_id", 1, 4096) ELSE "notes"."account_id" END) || ',''id'',' || quote(CASE WHEN length("notes"."id") > 4096 THEN substr("notes"."id", 1, 4096) ELSE "notes"."id" END)),
    NULL
  FROM "notes" WHERE "notes"."id" = new."id" COLLATE "BINARY";
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 1, 'notes', 4611686018427387903, NULL,
    ('''account_id'',' || quote(CASE WHEN length("notes"."account_id") > 4096 THEN substr("notes"."account_id", 1, 4096) ELSE "notes"."account_id" END) || ',''id'',' || quote(CASE WHEN length("notes"."id") > 4096 THEN substr("notes"."id", 1, 4096) ELSE "notes"."id" END)),
    NULL
  FROM "notes" WHERE "notes"."slug" = new."slug" COLLATE "BINARY";
END;
CREATE TRIGGER "freshline_notes_update_over" BEFORE UPDATE ON "notes"
WHEN (((old."id" IS NOT new."id" COLLATE BINARY)) OR ((old."slug" IS NOT new."slug" COLLATE BINARY)))
BEGIN /* 41eae5e44c0bcced */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'notes', 4611686018427387903, NULL,
    ('''account_id'',' || quote(CASE WHEN length("notes"."account_id") > 4096 THEN substr("notes"."account_id", 1, 4096) ELSE "notes"."account_id" END) || ',''id'',' || quote(CASE WHEN length("notes"."id") > 4096 THEN substr("notes"."id", 1, 4096) ELSE "notes"."id" END)),
    NULL
  FROM "notes" WHERE "notes"."id" = new."id" COLLATE "BINARY" AND ((old."id" IS NOT new."id" COLLATE BINARY)) AND ("notes"."id" IS NOT old."id" COLLATE BINARY);
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'notes', 4611686018427387903, NULL,
    ('''account_id'',' || quote(CASE WHEN length("notes"."account_id") > 4096 THEN substr("notes"."account_id", 1, 4096) ELSE "notes"."account_id" END) || ',''id'',' || quote(CASE WHEN length("notes"."id") > 4096 THEN substr("notes"."id", 1, 4096) ELSE "notes"."id" END)),
    NULL
  FROM "notes" WHERE "notes"."slug" = new."slug" COLLATE "BINARY" AND ((old."slug" IS NOT new."slug" COLLATE BINARY)) AND ("notes"."id" IS NOT old."id" COLLATE BINARY);
END;
CREATE INDEX "freshline_notes_no_legacy_rename" ON "notes" ("id" COLLATE BINARY)
WHERE typeof("notes"."id")
= '';
CREATE TRIGGER freshline_log_prune_f308c605c02f12df AFTER INSERT ON freshline_log
WHEN new.id % 100 = 0 AND NOT EXISTS (SELECT 1 FROM freshline_subscribers)
BEGIN
  DELETE FROM freshline_log WHERE id < (
    SELECT max(id) FROM (SELECT id, at FROM freshline_log ORDER BY id LIMIT 300)
    WHERE at NOT BETWEEN new.at - 3600000 AND new.at + 86400000);
END;
CREATE TRIGGER "freshline_accounts_insert" AFTER INSERT ON "accounts"
BEGIN /* 79d98a9eeba5b928 */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'accounts', 4611686018427387903, NULL,
    NULL,
    ('''id'',' || quote(CASE WHEN length(new."id") > 4096 THEN substr(new."id", 1, 4096) ELSE new."id" END));
END;
CREATE TRIGGER "freshline_accounts_delete" AFTER DELETE ON "accounts"
BEGIN /* 79d98a9eeba5b928 */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'accounts', 4611686018427387903, NULL,
    ('''id'',' || quote(CASE WHEN length(old."id") > 4096 THEN substr(old."id", 1, 4096) ELSE old."id" END)),
    NULL;
END;
CREATE TRIGGER "freshline_accounts_update" AFTER UPDATE ON "accounts"
WHEN ((old."id" IS NOT new."id" COLLATE BINARY) OR (old."name" IS NOT new."name" COLLATE BINARY))
BEGIN /* 79d98a9eeba5b928 */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'accounts', (((old."id" IS NOT new."id" COLLATE BINARY) << 0) | ((old."name" IS NOT new."name" COLLATE BINARY) << 1)), NULL,
    ('''id'',' || quote(CASE WHEN length(old."id") > 4096 THEN substr(old."id", 1, 4096) ELSE old."id" END)),
    ('''id'',' || quote(CASE WHEN length(new."id") > 4096 THEN substr(new."id", 1, 4096) ELSE new."id" END));
END;
CREATE TRIGGER "freshline_accounts_insert_over" BEFORE INSERT ON "accounts"
BEGIN /* 79d98a9eeba5b928 */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 1, 'accounts', 4611686018427387903, NULL,
    ('''id'',' || quote(CASE WHEN length("accounts"."id") > 4096 THEN substr("accounts"."id", 1, 4096) ELSE "accounts"."id" END)),
    NULL
  FROM "accounts" WHERE "accounts"."id" = new."id" COLLATE "BINARY";
END;
CREATE TRIGGER "freshline_accounts_update_over" BEFORE UPDATE ON "accounts"
WHEN (((old."id" IS NOT new."id" COLLATE BINARY)))
BEGIN /* 79d98a9eeba5b928 */
  INSERT INTO freshline_log (kind, relation, mask, version, old_row, new_row)
  SELECT 0, 'accounts', 4611686018427387903, NULL,
    ('''id'',' || quote(CASE WHEN length("accounts"."id") > 4096 THEN substr("accounts"."id", 1, 4096) ELSE "accounts"."id" END)),
    NULL
  FROM "accounts" WHERE "accounts"."id" = new."id" COLLATE "BINARY" AND ((old."id" IS NOT new."id" COLLATE BINARY)) AND ("accounts"."id" IS NOT old."id" COLLATE BINARY);
END;
CREATE INDEX "freshline_accounts_no_legacy_rename" ON "accounts" ("id" COLLATE BINARY)
WHERE typeof("accounts"."id")
= '';
COMMIT;
