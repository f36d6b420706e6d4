//! The names of a fleet's streams and subjects. These are a stored format.
//!
//! Both formats of the streams use the same subjects for events, so a publishing broker works with
//! either. No fleet, profile or plugin has a `~` in its name, so names with one clash with none.

use hookwire_config::NatsSettings;

use crate::store::QueueName;

/// Ends the name of a stream of format 2. The first release takes such a stream for a sign of a
/// queue, fails to read that queue, and says so in `status`.
const FORMAT_2: &str = "v2";

/// What a stream holds of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Scope {
    /// Every partition, as in format 2.
    Queue,
    /// One partition, as in format 1.
    Partition(u32),
}

impl Scope {
    fn token(self) -> String {
        match self {
            Self::Queue => FORMAT_2.to_owned(),
            Self::Partition(index) => index.to_string(),
        }
    }

    fn of_token(token: &str) -> Option<Self> {
        if token == FORMAT_2 {
            return Some(Self::Queue);
        }
        token.parse().ok().map(Self::Partition)
    }

    /// Returns the scope of one of a queue's streams.
    pub(super) fn of_stream(name: &str) -> Option<Self> {
        Self::of_token(name.rsplit('~').next()?)
    }

    /// Returns the scope of the stream whose cursor is saved under `subject`.
    pub(super) fn of_cursor(subject: &str) -> Option<Self> {
        Self::of_token(subject.rsplit('.').nth(1)?)
    }
}

/// The names that belong to one queue.
pub(super) struct Names {
    fleet: String,
    /// The profile comes before the plugin, so that one wildcard grants access to a whole profile.
    queue: String,
}

impl Names {
    pub(super) fn new(settings: &NatsSettings, name: &QueueName) -> Self {
        Self {
            fleet: settings.name.clone(),
            queue: format!("{}.{}", name.profile, name.plugin),
        }
    }

    /// A stream is named after its subject, except that a stream's name can have no dot.
    pub(super) fn stream(&self, scope: Scope) -> String {
        format!("{}.{}.{}", self.fleet, self.queue, scope.token()).replace('.', "~")
    }

    /// Returns the subject, or the pattern of subjects, of the events in a scope.
    pub(super) fn events(&self, scope: Scope) -> String {
        format!("{}.{}.{}", self.fleet, self.queue, pattern(scope))
    }

    /// Returns the subject that a stream of format 1 is given so that it takes no more events. The
    /// scope of the whole queue gives a pattern for all such subjects.
    pub(super) fn retired(&self, scope: Scope) -> String {
        format!("{}.~retired.{}.{}", self.fleet, self.queue, pattern(scope))
    }

    /// Returns the subject of one share's cursor in one stream. `share` may be a wildcard.
    pub(super) fn cursor(&self, scope: Scope, share: &str) -> String {
        let Self { fleet, queue } = self;
        format!("{fleet}.~cursors.{queue}.{}.{share}", scope.token())
    }

    pub(super) fn all_cursors(&self) -> String {
        format!("{}.~cursors.{}.>", self.fleet, self.queue)
    }
}

fn pattern(scope: Scope) -> String {
    match scope {
        Scope::Queue => "*".to_owned(),
        Scope::Partition(index) => index.to_string(),
    }
}

pub(super) fn cursors_stream(settings: &NatsSettings) -> String {
    format!("{}~cursors", settings.name)
}

pub(super) fn cursors_subjects(settings: &NatsSettings) -> String {
    format!("{}.~cursors.>", settings.name)
}

/// Returns the partition of an event's subject. A subject that no broker would use counts as
/// partition 0, so that its message still belongs to a share.
pub(super) fn partition_of(subject: &str) -> u32 {
    let last_token = subject.rsplit('.').next().unwrap_or_default();
    last_token.parse().unwrap_or(0)
}

/// Returns the queue that a stream belongs to, or `None` if it holds no queue of this fleet.
pub(super) fn queue_of(settings: &NatsSettings, stream_name: &str) -> Option<QueueName> {
    let parts: Vec<&str> = stream_name.split('~').collect();
    match parts[..] {
        [fleet, profile, plugin, _scope] if fleet == settings.name => Some(QueueName {
            plugin: plugin.to_owned(),
            profile: profile.to_owned(),
        }),
        _ => None,
    }
}
