//! One open session and its open turns.

use std::{sync::Arc, time::Instant};

use hashlink::LruCache;
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{OpenSession, Source},
};
use smallvec::SmallVec;

use super::{hooks, turn::Turn};

/// How many sets of labels are kept for new sessions to share.
const SHARED_LABELS: usize = 256;

/// The id that stands for all the unary callers together. No source has an empty id.
pub const UNARY_CALLERS: &str = "";

/// Identifies a session by its profile, a zero byte and its id. Two profiles may use the same id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SessionKey(Box<str>);

impl SessionKey {
    pub(super) fn new(profile: &str, session_id: &str) -> Self {
        Self([profile, "\0", session_id].concat().into())
    }

    pub(super) fn profile(&self) -> &str {
        self.0.split_once('\0').unwrap_or_default().0
    }

    pub(super) fn session_id(&self) -> &str {
        self.0.split_once('\0').unwrap_or_default().1
    }
}

/// When a turn or a session was last heard of, and from whom.
#[derive(Clone)]
pub(super) struct Activity {
    pub(super) at: Instant,
    /// The same moment by the source's clock.
    pub(super) unix_nano: i64,
    /// `None` for a unary caller. The broker cannot tell whether such a caller is still alive.
    pub(super) source: Option<Arc<Source>>,
}

impl Activity {
    pub(super) fn source_id(&self) -> &str {
        match &self.source {
            Some(source) => &source.id,
            None => UNARY_CALLERS,
        }
    }

    pub(super) fn is_from(&self, source_id: &str) -> bool {
        self.source_id() == source_id
    }

    /// Takes the time of `later`, and keeps the source.
    pub(super) fn advance_to(&mut self, later: &Self) {
        self.at = later.at;
        self.unix_nano = later.unix_nano;
    }

    /// Returns `moment` by the source's clock. A synthetic event is timed by that clock, so that it
    /// never seems to come before the real events of its turn.
    pub(super) fn unix_nano_at(&self, moment: Instant) -> i64 {
        let elapsed = i64::try_from((moment - self.at).as_nanos()).unwrap_or(i64::MAX);
        self.unix_nano.saturating_add(elapsed)
    }
}

/// What a session runs on, and for whom.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Labels {
    pub(super) model: String,
    pub(super) platform: String,
    pub(super) parent_session_id: String,
}

/// The labels that were used last. Most sessions have the same, and share one copy.
pub(super) struct SharedLabels(LruCache<Arc<Labels>, ()>);

impl SharedLabels {
    pub(super) fn new() -> Self {
        Self(LruCache::new(SHARED_LABELS))
    }

    pub(super) fn share(&mut self, labels: Labels) -> Arc<Labels> {
        let known = self.0.remove_entry(&labels).map(|(known, ())| known);
        let shared = known.unwrap_or_else(|| Arc::new(labels));
        self.0.insert(Arc::clone(&shared), ());
        shared
    }
}

/// An open session. There may be very many, so a session holds nothing that its key does.
pub(super) struct Session {
    pub(super) labels: Option<Arc<Labels>>,
    pub(super) last: Activity,
    /// The open turns, oldest first. There are several when the host works in the background.
    pub(super) turns: SmallVec<[Turn; 1]>,
}

impl Session {
    pub(super) fn new(last: Activity) -> Self {
        Self {
            labels: None,
            last,
            turns: SmallVec::new(),
        }
    }

    /// Keeps what `event` says about the session. What the event leaves out stays as it was.
    pub(super) fn learn_from(&mut self, event: &EncodedEvent, shared: &mut SharedLabels) {
        let known = self.labels();
        self.labels = Some(shared.share(Labels {
            model: hooks::label(event, "model").unwrap_or(known.model),
            platform: hooks::label(event, "platform").unwrap_or(known.platform),
            parent_session_id: match event.parent_session_id() {
                "" => known.parent_session_id,
                named => named.to_owned(),
            },
        }));
    }

    fn labels(&self) -> Labels {
        self.labels.as_deref().cloned().unwrap_or_default()
    }

    /// Describes the session without its turns.
    pub(super) fn describe(&self, key: &SessionKey) -> OpenSession {
        let Labels {
            model,
            platform,
            parent_session_id,
        } = self.labels();
        OpenSession {
            profile: key.profile().to_owned(),
            session_id: key.session_id().to_owned(),
            parent_session_id,
            model,
            platform,
            ..OpenSession::default()
        }
    }

    /// Whether the source was the last to use the session, or has one of its open turns.
    pub(super) fn involves(&self, source_id: &str) -> bool {
        self.last.is_from(source_id) || self.turns.iter().any(|turn| turn.last.is_from(source_id))
    }

    /// Returns the index of the turn with this id. The empty id stands for the newest turn.
    pub(super) fn find_turn(&self, turn_id: &str) -> Option<usize> {
        self.turns
            .iter()
            .rposition(|turn| turn_id.is_empty() || turn.id() == turn_id)
    }
}
