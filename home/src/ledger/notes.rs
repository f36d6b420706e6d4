//! What a note can say. These messages are a stored format: a field's tag never changes.

use hookwire_proto::v1::{Loss, OpenSession};
use prost::{Message, Oneof};

/// Something that must be made good if its writer ends without clearing it.
#[derive(Clone, PartialEq, Oneof)]
#[non_exhaustive]
pub enum Note {
    /// An observer is owed a gap.
    #[prost(message, tag = "1")]
    Owed(Owed),
    /// A source was sending events to the broker.
    #[prost(message, tag = "2")]
    Source(LiveSource),
    /// A source's session was open, and is to be closed unless the source comes back.
    #[prost(message, tag = "3")]
    Session(OpenSessionOf),
    /// A gateway had events that the broker lacked.
    #[prost(message, tag = "4")]
    Unsent(Unsent),
    /// A broker was running.
    #[prost(message, tag = "5")]
    Running(Running),
    /// The notes are incomplete, so any observer may have missed events.
    #[prost(message, tag = "6")]
    Anything(()),
    /// A queue may have records in the store, which must be delivered before any newer event.
    #[prost(message, tag = "7")]
    Stored(StoredQueue),
    /// A session's events must go to the same partition as those of another session.
    #[prost(message, tag = "8")]
    Member(FamilyMember),
}

impl Note {
    /// Whether the note is about one session. Such notes change with every turn, and no loss goes
    /// untold without them, so nobody waits for them and they are the first to be left out.
    pub fn is_about_session(&self) -> bool {
        matches!(self, Self::Session(_) | Self::Member(_))
    }
}

/// A session that belongs with an earlier one, such as a subagent's with its parent.
#[derive(Clone, PartialEq, Message)]
pub struct FamilyMember {
    /// The hash of the session's profile and id.
    #[prost(fixed64, tag = "1")]
    pub session: u64,
    /// The same for the session that the family began with.
    #[prost(fixed64, tag = "2")]
    pub family: u64,
}

/// The gap that one observer is owed in one profile.
#[derive(Clone, PartialEq, Message)]
pub struct Owed {
    /// The observer's name. If it is empty, each of the profile's observers is owed the gap.
    #[prost(string, tag = "1")]
    pub plugin: String,
    /// The profile's name. If it is empty, the gap is owed in every profile.
    #[prost(string, tag = "2")]
    pub profile: String,
    /// The gap's reason code.
    #[prost(string, tag = "3")]
    pub reason: String,
    /// How many events are missing, if that is known.
    #[prost(uint64, optional, tag = "4")]
    pub count: Option<u64>,
    /// For a gap that is owed in every profile, where it is not owed any more.
    #[prost(message, optional, tag = "5")]
    pub exceptions: Option<Exceptions>,
}

/// The profiles that are not owed a gap that all others are.
#[derive(Clone, PartialEq, Message)]
pub struct Exceptions {
    /// The profiles that have had the gap.
    #[prost(string, repeated, tag = "1")]
    pub told: Vec<String>,
    /// A profile that is first heard of after this time is taken to be new.
    #[prost(int64, tag = "2")]
    pub after_unix_seconds: i64,
}

/// The queue of one observer in one profile.
#[derive(Clone, PartialEq, Message)]
pub struct StoredQueue {
    /// The observer's name.
    #[prost(string, tag = "1")]
    pub plugin: String,
    /// The profile's name.
    #[prost(string, tag = "2")]
    pub profile: String,
}

/// A source that has not said goodbye.
#[derive(Clone, PartialEq, Message)]
pub struct LiveSource {
    /// The source's id.
    #[prost(string, tag = "1")]
    pub source_id: String,
    /// Profiles for which the source has sent events.
    #[prost(string, repeated, tag = "2")]
    pub profiles: Vec<String>,
}

/// An open session, with the source that it belongs to.
#[derive(Clone, PartialEq, Message)]
pub struct OpenSessionOf {
    /// The source's id.
    #[prost(string, tag = "1")]
    pub source_id: String,
    /// The session, as the source would restate it.
    #[prost(message, required, tag = "2")]
    pub session: OpenSession,
}

/// The events that one gateway has not got to the broker.
#[derive(Clone, PartialEq, Message)]
pub struct Unsent {
    /// The gateway's id as a source.
    #[prost(string, tag = "1")]
    pub source_id: String,
    /// The events, by kind.
    #[prost(message, repeated, tag = "2")]
    pub losses: Vec<Loss>,
    /// Whether the gateway has ended in good order, so that nothing but `losses` is missing.
    #[prost(bool, tag = "3")]
    pub is_goodbye: bool,
    /// The fingerprint of the gateway's connection, unless that leads to the home's own socket.
    #[prost(string, tag = "4")]
    pub connection: String,
}

/// One run of a broker.
#[derive(Clone, PartialEq, Message)]
pub struct Running {
    /// Identifies one start of the machine. Notes are not synced before they count, so some may be
    /// missing if the machine has stopped under the broker.
    #[prost(string, tag = "1")]
    pub boot_id: String,
}
