-- The tables that Freshline keeps in this file.
CREATE TABLE IF NOT EXISTS _cf_freshline_meta (
  one INTEGER PRIMARY KEY CHECK (one = 1),
  format INTEGER NOT NULL,
  epoch INTEGER NOT NULL,
  lease_ms INTEGER NOT NULL
);
-- No constraint here can fail, so an application's OR IGNORE or OR FAIL never changes what is logged.
CREATE TABLE IF NOT EXISTS _cf_freshline_log (
  id INTEGER PRIMARY KEY,
  nonce INTEGER DEFAULT (random()),
  at INTEGER DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)),
  kind INTEGER DEFAULT 0,
  relation TEXT,
  mask INTEGER DEFAULT {all_columns},
  version INTEGER,
  old_row TEXT DEFAULT '',
  new_row TEXT
);
CREATE TABLE IF NOT EXISTS _cf_freshline_namespaces (name TEXT PRIMARY KEY, watches TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS _cf_freshline_watches (
  relation TEXT PRIMARY KEY,
  watch TEXT NOT NULL,
  width INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS _cf_freshline_subscribers (
  namespace TEXT NOT NULL,
  name TEXT NOT NULL,
  definition TEXT NOT NULL,
  token INTEGER NOT NULL DEFAULT (random()),
  start TEXT NOT NULL,
  PRIMARY KEY (namespace, name)
);
CREATE TABLE IF NOT EXISTS _cf_freshline_records (
  id INTEGER PRIMARY KEY,
  record TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS _cf_freshline_placeholders ("one");
INSERT INTO _cf_freshline_placeholders (_rowid_) SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM _cf_freshline_placeholders);
