-- Format 1 of the history. Each `position` is a time in microseconds since the Unix epoch.

CREATE TABLE profiles (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- The sum of its events' `bytes`.
    bytes INTEGER NOT NULL DEFAULT 0,
    -- Earlier events have been pruned. Zero if none have.
    pruned_before INTEGER NOT NULL DEFAULT 0
);

-- What filters look at. The rows are short and in the order of time, so a filter that has no index
-- can still go through a million of them quickly.
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    profile INTEGER NOT NULL,
    -- Bits, as columns.rs defines them.
    outcomes INTEGER NOT NULL,
    tool TEXT NOT NULL,
    hook TEXT NOT NULL,
    -- Lists, with the character 31 on both sides of each name.
    plugins TEXT NOT NULL,
    rules TEXT NOT NULL,
    session INTEGER,
    -- The event does not name its session itself.
    is_inferred INTEGER NOT NULL,
    arrival INTEGER NOT NULL,
    -- About how much room the event takes in all tables.
    bytes INTEGER NOT NULL
);
CREATE INDEX events_by_session ON events (session) WHERE session IS NOT NULL;
-- Every decision that was more than a plain allow.
CREATE INDEX notable_events ON events (position) WHERE outcomes > 1;

CREATE TABLE bodies (
    arrival INTEGER PRIMARY KEY AUTOINCREMENT,
    position INTEGER NOT NULL,
    profile INTEGER NOT NULL,
    -- An event that is delivered again has the same id.
    id TEXT NOT NULL,
    -- A hookwire.v1.Event.
    event BLOB NOT NULL,
    UNIQUE (profile, id)
);

-- Which events have which runs of three characters, by position. The text itself is not kept.
CREATE VIRTUAL TABLE trigrams USING fts5(
    text, content = '', contentless_delete = 1, detail = none, tokenize = 'trigram case_sensitive 1'
);

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY,
    profile INTEGER NOT NULL,
    name TEXT NOT NULL,
    -- The name of the session that started this one.
    parent TEXT NOT NULL DEFAULT '',
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    turns INTEGER NOT NULL DEFAULT 0,
    tool_calls INTEGER NOT NULL DEFAULT 0,
    blocks INTEGER NOT NULL DEFAULT 0,
    -- Of the latest turn.
    sender TEXT NOT NULL DEFAULT '',
    platform TEXT NOT NULL DEFAULT '',
    title TEXT NOT NULL DEFAULT '',
    UNIQUE (name, profile)
);
CREATE INDEX sessions_by_activity ON sessions (last);
CREATE INDEX sessions_by_parent ON sessions (parent, profile) WHERE parent != '';

-- One row for each answered model request, at the position of its event.
CREATE TABLE requests (
    position INTEGER PRIMARY KEY,
    profile INTEGER NOT NULL,
    session INTEGER,
    model TEXT NOT NULL,
    sender TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    -- In billionths of a dollar, so that sums are exact. NULL while the model has no price.
    cost INTEGER,
    -- A digest of the profile and of the host's id and time for the request. A recording that is
    -- replayed twice has new events, and still the same requests.
    identity BLOB UNIQUE
);
CREATE INDEX requests_by_session ON requests (session) WHERE session IS NOT NULL;

CREATE TABLE gaps (
    position INTEGER NOT NULL,
    profile INTEGER NOT NULL,
    id TEXT NOT NULL,
    reason TEXT NOT NULL,
    count INTEGER,
    UNIQUE (profile, id)
);
CREATE INDEX gaps_by_position ON gaps (position);

-- What has been forgotten must not come back with an event that was still on its way.
CREATE TABLE forgotten (
    -- A digest of a profile and a session's name. An empty name stands for all of them.
    subject BLOB PRIMARY KEY,
    before INTEGER NOT NULL,
    -- The history has had an event of the subject, which is thus no mistyped name.
    is_known INTEGER NOT NULL
) WITHOUT ROWID;
