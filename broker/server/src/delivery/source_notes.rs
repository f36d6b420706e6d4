//! Keeps the live sources and their open sessions in the ledger.
//!
//! If a source does not come back to the next broker, that broker can then still give its observers
//! a gap (promise P7), and close its turns (promise P6).

use std::collections::{BTreeSet, HashMap};

use hookwire_core::id;
use hookwire_home::ledger::{LiveSource, Note, OpenSessionOf};
use hookwire_proto::v1::OpenSession;

use crate::ledger::Ledger;

pub(super) struct SourceNotes {
    ledger: Ledger,
    /// The digests that the keys of each source's notes are made from, by the source's id.
    digests: HashMap<String, BTreeSet<u64>>,
    /// The sessions of the previous broker's sources, with their keys, by the source's id. They are
    /// needed only if their source does not come back.
    inherited: HashMap<String, Vec<(String, OpenSession)>>,
    /// The keys that [`Self::settle`] is to clear.
    obsolete: BTreeSet<String>,
}

impl SourceNotes {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            digests: HashMap::new(),
            inherited: HashMap::new(),
            obsolete: BTreeSet::new(),
        }
    }

    /// Notes that a source has sent events of `profile`.
    pub(super) fn note_profile(&mut self, source_id: &str, profile: &str) {
        let note = Note::Source(LiveSource {
            source_id: source_id.to_owned(),
            profiles: vec![profile.to_owned()],
        });
        self.set(source_id, id::digest(&[profile, source_id]), note);
    }

    /// Notes the state of those of a source's sessions that have changed.
    pub(super) fn note_news(&mut self, source_id: &str, news: &[OpenSession]) {
        for session in news {
            // Both ids are the source's own choice, so the length keeps them apart.
            let length = source_id.len().to_string();
            let digest = id::digest(&[&session.profile, &length, source_id, &session.session_id]);
            if !session.closed {
                let note = Note::Session(OpenSessionOf {
                    source_id: source_id.to_owned(),
                    session: session.clone(),
                });
                self.set(source_id, digest, note);
            } else if let Some(digests) = self.digests.get_mut(source_id) {
                self.obsolete.extend(digests.take(&digest).map(key_of));
            }
        }
    }

    pub(super) fn keep_inherited_session(&mut self, key: String, open: OpenSessionOf) {
        let sessions = self.inherited.entry(open.source_id).or_default();
        sessions.push((key, open.session));
    }

    /// Takes the sessions that a source had open under the previous broker.
    pub(super) fn take_inherited_sessions(&mut self, source_id: &str) -> Vec<OpenSession> {
        let mut sessions = Vec::new();
        for (key, session) in self.inherited.remove(source_id).unwrap_or_default() {
            self.obsolete.insert(key);
            sessions.push(session);
        }
        sessions
    }

    /// Has the notes of a source that has ended cleared.
    pub(super) fn forget(&mut self, source_id: &str) {
        let digests = self.digests.remove(source_id).unwrap_or_default();
        self.obsolete.extend(digests.into_iter().map(key_of));
    }

    pub(super) fn clear_soon(&mut self, key: String) {
        self.obsolete.insert(key);
    }

    /// Clears the notes that are no longer needed. The gaps and closes that have taken their place
    /// must be in their queues, or in the store's care.
    pub(super) fn settle(&mut self) {
        while let Some(key) = self.obsolete.pop_first() {
            self.ledger.clear(key);
        }
    }

    fn set(&mut self, source_id: &str, digest: u64, note: Note) {
        let key = key_of(digest);
        self.obsolete.remove(&key);
        let digests = self.digests.entry(source_id.to_owned()).or_default();
        digests.insert(digest);
        self.ledger.set(key, note);
    }
}

/// A short key saves memory and room in the file, where there may be one for each open session.
fn key_of(digest: u64) -> String {
    format!("source/{digest:016x}")
}
