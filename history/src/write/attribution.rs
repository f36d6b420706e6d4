//! Finds the session of an event that names none, so that the session's story has the event, and
//! forgetting the session deletes it.
//!
//! Hermes names no session with a command's output, an approval or a chat message. Each of those
//! shares its turn, its command or its text with an event that does name one.

use std::collections::VecDeque;

use hashlink::LruCache;
use hookwire_proto::v1::Event;
use rusqlite::{Transaction, params};

use super::Placed;
use crate::{
    columns::{self, digest},
    error::Result,
    text::{field, text_field},
};

const REMEMBERED_LINKS: usize = 8192;
const REMEMBERED_MESSAGES: usize = 256;
/// This much of a chat message is compared.
const MESSAGE_CHARS: usize = 200;

pub(super) struct Attribution {
    /// The names of sessions, by a digest of a profile and one of its recent turns or commands.
    links: LruCache<[u8; 16], String>,
    /// The chat messages that no turn has begun with yet.
    messages: VecDeque<Message>,
}

struct Message {
    profile: i64,
    position: i64,
    text: String,
}

impl Attribution {
    pub(super) fn new() -> Self {
        Self {
            links: LruCache::new(REMEMBERED_LINKS),
            messages: VecDeque::new(),
        }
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
    pub(super) fn note_stored(
        &mut self,
        transaction: &Transaction,
        placed: &Placed,
        session: Option<i64>,
    ) -> Result<()> {
        let Placed {
            event,
            position,
            profile,
        } = *placed;
        if session.is_none() {
            let text = text_field(event, "text");
            let text: String = text.trim().chars().take(MESSAGE_CHARS).collect();
            if !text.is_empty() {
                self.messages.truncate(REMEMBERED_MESSAGES - 1);
                self.messages.push_front(Message {
                    profile,
                    position,
                    text,
                });
            }
        } else if event.hook == "pre_llm_call" && !self.messages.is_empty() {
            // In a group, Hermes puts the sender's name before the text.
            let said = text_field(event, "user_message");
            let is_said = |it: &Message| it.profile == profile && said.contains(&it.text);
            let sql = "UPDATE events SET session = ? WHERE position = ? AND profile = ?";
            for message in self.messages.iter().filter(|it| is_said(it)) {
                transaction.execute(sql, params![session, message.position, profile])?;
            }
            self.messages.retain(|it| !is_said(it));
        }
        Ok(())
    }
}
