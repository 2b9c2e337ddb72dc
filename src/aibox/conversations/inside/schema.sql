-- The index is a cache of the transcripts. Change index.VERSION with this file, or with what a reader yields.

CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    shelf BLOB NOT NULL,  -- index.source_key()
    name BLOB NOT NULL,
    -- How far it has been read, and how to tell that it has only grown since.
    stamp TEXT NOT NULL DEFAULT '',  -- inode, size and mtime
    seal INTEGER NOT NULL DEFAULT 0,  -- a checksum
    offset INTEGER NOT NULL DEFAULT 0,
    memo TEXT NOT NULL DEFAULT '{}',  -- the reader's state
    skipped INTEGER NOT NULL DEFAULT 0,
    -- What was found in it.
    conversation TEXT NOT NULL DEFAULT '',
    subagent INTEGER NOT NULL DEFAULT 0,
    folder TEXT NOT NULL DEFAULT '',
    updated REAL NOT NULL DEFAULT 0,
    messages INTEGER NOT NULL DEFAULT 0,
    last_key TEXT NOT NULL DEFAULT '',
    first_prompt TEXT NOT NULL DEFAULT '',
    last_reply TEXT NOT NULL DEFAULT ''
);

CREATE TABLE titles (
    file INTEGER NOT NULL,
    conversation TEXT NOT NULL,  -- empty for the file's own
    rank INTEGER NOT NULL,
    title TEXT NOT NULL,
    PRIMARY KEY (file, conversation, rank)
) WITHOUT ROWID;

CREATE TABLE replies (
    file INTEGER NOT NULL,
    key TEXT NOT NULL,
    model TEXT NOT NULL,
    time REAL NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_hour INTEGER NOT NULL,
    PRIMARY KEY (file, key)
) WITHOUT ROWID;

CREATE TABLE said (
    id INTEGER PRIMARY KEY,
    file INTEGER NOT NULL,
    role TEXT NOT NULL,
    folded TEXT NOT NULL,  -- what is searched
    text TEXT              -- NULL if `folded` is the text as it is: LIKE ignores the case of ASCII by itself
);
CREATE INDEX said_by_file ON said (file);

-- Trigrams narrow a search to a few rows of `said`. They are made twenty times slower than transcripts
-- are read, so they lag behind: they cover the ids up to `progress.said`, and a search scans the rest.
CREATE VIRTUAL TABLE trigrams USING fts5 (folded, content = '', detail = none, columnsize = 0, tokenize = trigram);
CREATE TABLE progress (said INTEGER NOT NULL);
INSERT INTO progress VALUES (0);

-- Not foreign keys, which would cost a look-up for each row that is added.
CREATE TRIGGER forget AFTER DELETE ON files BEGIN
    INSERT INTO trigrams (trigrams, rowid, folded)
        SELECT 'delete', id, folded FROM said WHERE file = old.id AND id <= (SELECT said FROM progress);
    DELETE FROM said WHERE file = old.id;
    DELETE FROM replies WHERE file = old.id;
    DELETE FROM titles WHERE file = old.id;
    UPDATE progress SET said = min(said, (SELECT coalesce(max(id), 0) FROM said));  -- ids are used again
END;
