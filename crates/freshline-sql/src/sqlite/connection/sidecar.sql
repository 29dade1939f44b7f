-- The tables of the sidecar file.
CREATE TABLE IF NOT EXISTS progress (
  token INTEGER PRIMARY KEY,
  cursor TEXT,
  relay INTEGER,
  held_until INTEGER NOT NULL DEFAULT 0,
  delivered_at INTEGER,
  last_error TEXT
);
CREATE TABLE IF NOT EXISTS answers (
  question TEXT NOT NULL,
  node INTEGER NOT NULL,
  text TEXT NOT NULL,
  at INTEGER NOT NULL,
  PRIMARY KEY (question, node)
);
