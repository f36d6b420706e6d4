//! The stored format of a cursor.

use prost::Message;

/// The version of [`SavedCursor`].
pub(crate) const FORMAT: u32 = 1;

/// How far one share's observer has got in one stream.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SavedCursor {
    #[prost(uint32, tag = "1")]
    pub(crate) format: u32,
    /// The identity of the stream.
    #[prost(string, tag = "2")]
    pub(crate) stream: String,
    #[prost(message, required, tag = "3")]
    pub(crate) share: Share,
    /// The numbers of the settled messages, as the lengths of alternating runs from 0 on. The first
    /// run is not settled.
    #[prost(uint64, repeated, tag = "4")]
    pub(crate) settled: Vec<u64>,
    #[prost(message, optional, tag = "5")]
    pub(crate) newest_read: Option<Stamp>,
    /// The reason of a gap without a count that the observer has yet to answer.
    #[prost(string, optional, tag = "6")]
    pub(crate) owed_gap: Option<String>,
    /// Whether the stream is drained, so that its deletion loses nothing.
    #[prost(bool, tag = "7")]
    pub(crate) is_finished: bool,
    /// The process that has saved this.
    #[prost(string, tag = "8")]
    pub(crate) broker_id: String,
    /// The newest message that the stream is known to have had, whether or not it has been read.
    #[prost(message, optional, tag = "9")]
    pub(crate) newest: Option<Stamp>,
    /// Whether the stream has given numbers out twice, so that other shares' cursors may be wrong.
    #[prost(bool, tag = "10")]
    pub(crate) has_reused_numbers: bool,
}

/// The partitions whose numbers leave the remainder `index` when divided by `count`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Share {
    #[prost(uint32, tag = "1")]
    pub(crate) index: u32,
    #[prost(uint32, tag = "2")]
    pub(crate) count: u32,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    pub(crate) fn covers(self, partition: u32) -> bool {
        partition.checked_rem(self.count) == Some(self.index)
    }

    /// Whether any of a fleet's partitions is in both shares.
    pub(crate) fn overlaps(self, other: Self, partitions: u32) -> bool {
        (0..partitions).any(|partition| self.covers(partition) && other.covers(partition))
    }

    /// The share's part of a subject.
    pub(crate) fn token(self) -> String {
        format!("{}of{}", self.index, self.count)
    }
}

/// A message's number with its time. A stream that has lost its end gives the same numbers out
/// again, but at other times.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Stamp {
    #[prost(uint64, tag = "1")]
    pub(crate) number: u64,
    #[prost(int64, tag = "2")]
    pub(crate) unix_nanos: i64,
}
