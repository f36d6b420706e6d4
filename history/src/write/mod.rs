//! Stores events and gaps. Each is stored once, however often it is delivered.

mod attribution;
mod pruning;
mod requests;
mod sessions;

use std::path::Path;

use hookwire_proto::v1::{Event, Gap};
use prost::Message;
use rusqlite::{Connection, OptionalExtension, Transaction, params};

use self::attribution::Attribution;
pub use self::{
    pruning::Retention,
    requests::{Pricing, Tokens},
};
use crate::{
    columns::{self, DecisionColumns, position_at},
    database::{begin_writing, open_or_create},
    error::Result,
    forget::{forgotten_until, note_forgotten},
    removal::remove_events,
    text::{self, text_field},
};

/// A larger event is stored without its largest fields, which it then names.
const MAX_EVENT_BYTES: usize = 1 << 20;
/// About what an event takes besides its body and its text.
const OVERHEAD_BYTES: usize = 150;
/// Events keep the order of their arrival within this many positions, which is a millisecond.
const SLOT: i64 = 1000;

/// What an observer is given.
pub enum Item {
    /// An event, with its decision if it had one.
    Event(Box<Event>),
    /// A notice of missing events.
    Gap(Gap),
}

/// The history, open for writing.
pub struct Writer {
    connection: Connection,
    attribution: Attribution,
}

impl Writer {
    /// Opens the database at `path`, and makes it if it is missing.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = open_or_create(path)?;
        // With less, a commit of a thousand events would write some pages several times.
        connection.execute_batch("PRAGMA cache_size = -8192")?;
        Ok(Self {
            attribution: Attribution::resume(&connection)?,
            connection,
        })
    }

    /// Stores all of `items` or none. `now` is in nanoseconds since the Unix epoch.
    pub fn write(&mut self, items: Vec<Item>, pricing: &dyn Pricing, now: i64) -> Result<()> {
        let messages = self.attribution.messages.clone();
        // The items will come again, and must then find the same chat messages waiting.
        self.commit(items, pricing, now)
            .inspect_err(|_| self.attribution.messages = messages)
    }

    fn commit(&mut self, items: Vec<Item>, pricing: &dyn Pricing, now: i64) -> Result<()> {
        let transaction = begin_writing(&mut self.connection)?;
        let mut batch = Batch {
            transaction: &transaction,
            attribution: &mut self.attribution,
            pricing,
            now: position_at(now),
            texts: Vec::new(),
            gaps: Vec::new(),
        };
        for item in items {
            match item {
                Item::Event(event) => batch.add_event(*event)?,
                Item::Gap(gap) => batch.gaps.push(gap),
            }
        }
        batch.finish()?;
        Ok(transaction.commit()?)
    }
}

/// The items of one transaction.
struct Batch<'a> {
    transaction: &'a Transaction<'a>,
    attribution: &'a mut Attribution,
    pricing: &'a dyn Pricing,
    now: i64,
    /// What is still to be indexed, by position.
    texts: Vec<(i64, String)>,
    /// The gaps that no event of their profile has followed yet.
    gaps: Vec<Gap>,
}

/// An event with its place in the tables.
struct Placed<'a> {
    event: &'a Event,
    position: i64,
    profile: i64,
}

impl Batch<'_> {
    fn add_event(&mut self, mut event: Event) -> Result<()> {
        let transaction = self.transaction;
        // An event from a clock that is far ahead would stay the newest, and never be pruned.
        let time = position_at(event.time_unix_nano).clamp(SLOT, self.now.max(SLOT));
        // A gap stands where its events would, and those may be long past by now.
        let is_before = |gap: &mut Gap| gap.profile == event.profile;
        for gap in self.gaps.extract_if(.., is_before) {
            add_gap(transaction, &gap, time - time % SLOT)?;
        }
        if !event.trim_to(MAX_EVENT_BYTES) {
            return add_gap(transaction, &oversize(event), time);
        }

        let session_name = self.attribution.session_of(&event);
        if self.drop_if_forgotten(&event, &session_name, time)? {
            return Ok(());
        }
        let profile = profile_id(transaction, &event.profile)?;
        let is_repeat = transaction
            .prepare_cached("SELECT 1 FROM bodies WHERE profile = ? AND id = ?")?
            .exists(params![profile, event.id])?;
        if is_repeat {
            return Ok(());
        }

        let placed = Placed {
            event: &event,
            position: free_position(transaction, time)?,
            profile,
        };
        let session = sessions::note(transaction, &placed, &session_name)?;
        self.insert(&placed, session)?;
        requests::note(transaction, &placed, session, self.pricing)?;
        if session.is_none() {
            self.attribution.note_message(&event, placed.position);
        }
        for position in self.attribution.take_messages(&event, time) {
            let sql = "UPDATE events SET session = ? WHERE position = ? AND profile = ?";
            transaction.execute(sql, params![session, position, profile])?;
        }
        Ok(())
    }

    /// Returns whether the event was on its way when its session was forgotten. What the event shows
    /// to belong to that session, which is a subagent or a chat message, is then forgotten too.
    fn drop_if_forgotten(&mut self, event: &Event, session: &str, time: i64) -> Result<bool> {
        let (transaction, profile) = (self.transaction, &event.profile);
        let mut until = forgotten_until(transaction, profile, session)?;
        if !event.parent_session_id.is_empty() {
            let parent = columns::name(&event.parent_session_id);
            until = until.max(forgotten_until(transaction, profile, &parent)?);
        }
        let Some(until) = until.filter(|&until| until >= time) else {
            return Ok(false);
        };

        let child = columns::name(&text_field(event, "child_session_id"));
        for session in [session, &child].into_iter().filter(|it| !it.is_empty()) {
            note_forgotten(transaction, [profile, session], until, true)?;
        }
        for position in self.attribution.take_messages(event, time) {
            self.texts.retain(|&(indexed, _)| indexed != position);
            remove_events(transaction, "position = ? AND session IS NULL", [position])?;
        }
        Ok(true)
    }

    fn insert(&mut self, placed: &Placed, session: Option<i64>) -> Result<()> {
        let Placed {
            event,
            position,
            profile,
        } = *placed;
        let body = event.encode_to_vec();
        let text = text::searchable(event);
        let bytes = (body.len() + text.len() + OVERHEAD_BYTES) as i64;
        self.texts.push((position, text));

        let prepare = |sql| self.transaction.prepare_cached(sql);
        let arrival = prepare("INSERT INTO bodies VALUES (NULL, ?, ?, ?, ?)")?
            .insert(params![position, profile, event.id, body])?;
        let decision = event.decision.as_deref().map(DecisionColumns::of);
        let decision = decision.unwrap_or_default();
        prepare("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
            params![
                position,
                profile,
                decision.outcomes,
                columns::name(&event.tool),
                columns::name(&event.hook),
                decision.plugins,
                decision.rules,
                session,
                event.session_id.is_empty(),
                arrival,
                bytes,
            ],
        )?;
        prepare("UPDATE profiles SET bytes = bytes + ? WHERE id = ?")?.execute([bytes, profile])?;
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        for gap in &self.gaps {
            add_gap(self.transaction, gap, self.now)?;
        }
        // The index starts a new segment each time that a row comes out of order.
        self.texts.sort_unstable_by_key(|&(position, _)| position);
        let sql = "INSERT INTO trigrams (rowid, text) VALUES (?, ?)";
        let mut indexing = self.transaction.prepare_cached(sql)?;
        for (position, text) in &self.texts {
            indexing.execute(params![position, text])?;
        }
        Ok(())
    }
}

fn profile_id(transaction: &Transaction, name: &str) -> Result<i64> {
    let mut finding = transaction.prepare_cached("SELECT id FROM profiles WHERE name = ?")?;
    if let Some(id) = finding.query_row([name], |row| row.get(0)).optional()? {
        return Ok(id);
    }
    transaction.execute("INSERT INTO profiles (name) VALUES (?)", [name])?;
    Ok(transaction.last_insert_rowid())
}

/// Returns the position after the last event in the slot of `time`, or in the next slot with room.
fn free_position(transaction: &Transaction, time: i64) -> Result<i64> {
    let sql = "SELECT max(position) FROM events WHERE position BETWEEN ?1 AND ?1 + ?2 - 1";
    let mut finding = transaction.prepare_cached(sql)?;
    let mut start = time - time % SLOT;
    loop {
        let last: Option<i64> = finding.query_row([start, SLOT], |row| row.get(0))?;
        let next = last.map_or(start, |last| last + 1);
        if next < start + SLOT {
            return Ok(next);
        }
        start += SLOT;
    }
}

fn add_gap(transaction: &Transaction, gap: &Gap, position: i64) -> Result<()> {
    let profile = profile_id(transaction, &gap.profile)?;
    let count = gap.count.map(u64::cast_signed);
    transaction
        .prepare_cached("INSERT OR IGNORE INTO gaps VALUES (?, ?, ?, ?, ?)")?
        .execute(params![position, profile, gap.id, gap.reason, count])?;
    Ok(())
}

/// The gap for an event that is too large even without its payload.
fn oversize(event: Event) -> Gap {
    Gap {
        id: columns::name(&event.id),
        profile: event.profile,
        reason: "oversize".to_owned(),
        count: Some(1),
        ..Gap::default()
    }
}
