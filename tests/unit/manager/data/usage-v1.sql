-- A usage database as schema 1 writes it. Never change this file: every release must open it.
PRAGMA application_id = 1178684503;
PRAGMA user_version = 1;
CREATE TABLE grants (
  id INTEGER PRIMARY KEY,
  node TEXT NOT NULL, grant_id INTEGER NOT NULL,
  lease TEXT NOT NULL, uid INTEGER NOT NULL, label TEXT NOT NULL, code_digest TEXT NOT NULL,
  cores INTEGER NOT NULL, started_ms INTEGER NOT NULL,
  elapsed_ms INTEGER NOT NULL DEFAULT 0, ended INTEGER NOT NULL DEFAULT 0,
  held REAL NOT NULL DEFAULT 0, in_functions REAL NOT NULL DEFAULT 0,
  polling REAL NOT NULL DEFAULT 0, memory REAL NOT NULL DEFAULT 0,
  calls INTEGER NOT NULL DEFAULT 0,
  UNIQUE (node, grant_id));
CREATE TABLE hours (
  hour INTEGER NOT NULL, id INTEGER NOT NULL REFERENCES grants,
  held REAL NOT NULL, in_functions REAL NOT NULL, polling REAL NOT NULL, memory REAL NOT NULL,
  calls INTEGER NOT NULL,
  PRIMARY KEY (hour, id)) WITHOUT ROWID;
INSERT INTO grants VALUES
  (1, 'node', 1, 'lease-1', 7, 'a.so', 'abc', 1, 1764000000000, 100000, 0, 100, 50, 25, 102400, 100);
INSERT INTO hours VALUES (490000, 1, 100, 50, 25, 102400, 100);
