//! Finds the session of an event that names none, so that the session's story has the event, and
//! forgetting the session deletes it.
//!
//! Hermes names no session with a command's output, an approval or a chat message. Each of those
//! shares its turn, its command or its text with an event that does name one.

use std::collections::VecDeque;

use hashlink::LruCache;
use hookwire_proto::v1::Event;
use prost::Message as _;
use rusqlite::Connection;

use crate::{
    columns::{self, digest},
    error::Result,
    text::{field, text_field},
};

const REMEMBERED_LINKS: usize = 8192;
const REMEMBERED_MESSAGES: usize = 256;
const RESUMED_EVENTS: i64 = 4096;
/// How long a chat message may wait for its turn, in positions: an hour.
const MESSAGE_WAITS_FOR: i64 = 3_600_000_000;

pub(super) struct Attribution {
    /// The names of sessions, by a digest of a profile and one of its recent turns or commands.
    links: LruCache<[u8; 16], String>,
    /// The chat messages that no turn has begun with yet.
    pub(super) messages: VecDeque<Message>,
}

#[derive(Clone)]
pub(super) struct Message {
    position: i64,
    /// A digest of the profile and the message's first line.
    line: [u8; 16],
    sender: Option<String>,
}

impl Attribution {
    /// Takes up from the events that were stored last, since the plugin may have been restarted
    /// between two events that belong together.
    pub(super) fn resume(connection: &Connection) -> Result<Self> {
        let mut attribution = Self {
            links: LruCache::new(REMEMBERED_LINKS),
            messages: VecDeque::new(),
        };
        let mut reading = connection.prepare(
            "SELECT b.event, e.position, e.session IS NULL
             FROM bodies b CROSS JOIN events e ON e.position = b.position
             WHERE b.arrival > (SELECT max(arrival) FROM bodies) - ?
                 AND (e.hook = 'pre_tool_call' OR e.session IS NULL)
             ORDER BY b.arrival",
        )?;
        let mut rows = reading.query([RESUMED_EVENTS])?;
        while let Some(row) = rows.next()? {
            // A damaged event is reported to whoever asks for it, and must not stop all writing.
            let Ok(event) = Event::decode(row.get::<_, Vec<u8>>(0)?.as_slice()) else {
                continue;
            };
            if row.get(2)? {
                attribution.note_message(&event, row.get(1)?);
            } else {
                attribution.session_of(&event);
            }
        }
        Ok(attribution)
    }

    /// Returns the name of the event's session, which is empty if it cannot be found.
    pub(super) fn session_of(&mut self, event: &Event) -> String {
        let link = |text: &str| (!text.is_empty()).then(|| digest(&[&event.profile, text]));
        let turn = link(&event.turn_id);
        if !event.session_id.is_empty() {
            let session = columns::name(&event.session_id);
            if event.hook == "pre_tool_call" {
                let command = field(event, "args")["command"].as_str().and_then(link);
                for link in turn.into_iter().chain(command) {
                    self.links.insert(link, session.clone());
                }
            }
            return session;
        }
        // The start and the end of a subagent are part of its parent's story.
        if !event.parent_session_id.is_empty() {
            return columns::name(&event.parent_session_id);
        }
        let mut links = turn.into_iter().chain(link(&text_field(event, "command")));
        let found = links.find_map(|link| self.links.get(&link).cloned());
        found.unwrap_or_default()
    }

    /// A chat message comes before its turn, and so gets its session only when that turn begins.
    pub(super) fn note_message(&mut self, event: &Event, position: i64) {
        let is_refused = event.decision.as_ref().is_some_and(|it| it.is_block());
        let text = text_field(event, "text");
        if let Some(line) = text.trim().lines().next().filter(|_| !is_refused) {
            self.messages.truncate(REMEMBERED_MESSAGES - 1);
            let sender = &field(event, "event")["source"]["user_id"];
            self.messages.push_front(Message {
                position,
                line: digest(&[&event.profile, line.trim()]),
                sender: sender.as_str().map(columns::name),
            });
        }
    }

    /// If `event` begins a turn, returns the positions of the chat messages that the turn answers.
    /// Hermes may join several messages, and put notes or the sender's name before each.
    pub(super) fn take_messages(&mut self, event: &Event, time: i64) -> Vec<i64> {
        if event.hook != "pre_llm_call" || self.messages.is_empty() {
            return Vec::new();
        }
        let sender = columns::name(&text_field(event, "sender_id"));
        let may_be_answered = |it: &Message| {
            let is_of_sender =
                sender.is_empty() || it.sender.as_ref().is_none_or(|it| *it == sender);
            is_of_sender && time - it.position <= MESSAGE_WAITS_FOR
        };
        let mut positions = Vec::new();
        for line in text_field(event, "user_message").lines() {
            let unnamed = line.strip_prefix('[').and_then(|it| it.split_once("] "));
            let forms = [line, unnamed.map_or(line, |(_, text)| text)];
            let forms = forms.map(|form| digest(&[&event.profile, form.trim()]));
            let is_said = |it: &Message| forms.contains(&it.line) && may_be_answered(it);
            // Of several equal messages, the oldest gets its turn first.
            let found = self.messages.iter().rposition(is_said);
            let message = found.and_then(|index| self.messages.remove(index));
            positions.extend(message.map(|it| it.position));
        }
        positions
    }
}
