//! The section `store`: where durable queues are kept.
//!
//! A build without the feature `nats` refuses `store.nats`. It never falls back to the embedded
//! store, whose events the rest of the fleet would not see.

#[cfg(feature = "nats")]
pub(crate) mod nats;

use crate::reader::{Entry, Map, Reader};

/// Where durable queues are kept.
#[derive(Clone, PartialEq)]
pub enum Store {
    /// In a database in hookwire's home folder.
    Embedded,
    /// On a NATS cluster, which a fleet of brokers shares.
    #[cfg(feature = "nats")]
    Nats(Box<nats::NatsSettings>),
}

impl Store {
    pub(crate) fn read(reader: &Reader, top: &Map) -> Self {
        let section = reader.record_at(top, "store", &["nats"]);
        match section.get("nats") {
            Some(entry) => Self::read_nats(reader, *entry),
            None => Self::Embedded,
        }
    }

    #[cfg(feature = "nats")]
    fn read_nats(reader: &Reader, entry: Entry) -> Self {
        Self::Nats(Box::new(nats::NatsSettings::read(reader, entry)))
    }

    #[cfg(not(feature = "nats"))]
    fn read_nats(reader: &Reader, entry: Entry) -> Self {
        reader.report(
            entry.key,
            "this build of hookwire has no NATS; install one with the feature `nats`, or remove \
             `store.nats`",
        );
        Self::Embedded
    }

    /// Whether this broker delivers any stored events. If not, it only publishes them.
    pub(crate) fn delivers(&self) -> bool {
        match self {
            Self::Embedded => true,
            #[cfg(feature = "nats")]
            Self::Nats(settings) => settings.share.is_some(),
        }
    }
}
