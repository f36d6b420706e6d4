//! How a record is kept as a row of the table `records`. This is a stored format.
//!
//! SQLite checks the structure of its pages, but not the values in them. A row therefore has two
//! checksums: `checksum` covers the content, and the *seal* covers the row's queue, number and
//! time. Because of the seal, no damage moves a record to another queue (promise P5).
//!
//! The first release wrote no seal and no gap id. Both are kept where that release does not look,
//! so that each release reads the other's rows:
//!
//! | Row | `gap_reason` | `gap_count` | `event` |
//! |---|---|---|---|
//! | event | null | the seal | the event |
//! | gap | the reason | the count | the seal in 4 bytes, and then the id |

use bytes::Bytes;
use hookwire_proto::encoded::Heading;

use crate::store::{
    QueueName,
    embedded::disk::{Content, Record, UnixSeconds},
};

/// A row's key has its queue's id in the high bits, and its number in this many low bits. Each
/// queue is then one range of keys, and the table needs no index.
const NUMBER_BITS: u32 = 44;
/// No record has this number, or a higher one.
pub(super) const END_NUMBER: u64 = 1 << NUMBER_BITS;
/// The highest id for which [`key_of`] does not overflow.
pub(super) const MAX_QUEUE_ID: QueueId = (i64::MAX >> NUMBER_BITS) - 1;

pub(super) type QueueId = i64;

pub(super) fn key_of(id: QueueId, number: u64) -> i64 {
    (id << NUMBER_BITS) + number.cast_signed()
}

/// The columns of one row, as they are on the disk.
pub(super) struct Row {
    pub(super) key: i64,
    pub(super) stored_at: UnixSeconds,
    pub(super) checksum: i64,
    pub(super) gap_reason: Option<String>,
    pub(super) gap_count: Option<i64>,
    pub(super) event: Bytes,
}

impl Row {
    /// Returns the row for `record`, or `None` for a damaged record, which has nothing to write.
    pub(super) fn of(queue: &QueueName, id: QueueId, record: &Record) -> Option<Self> {
        let content = record.content.as_ref()?;
        let mut row = Self {
            key: key_of(id, record.number),
            stored_at: record.stored_at,
            checksum: checksum(content).into(),
            gap_reason: None,
            gap_count: None,
            event: Bytes::new(),
        };
        match content {
            Content::Event(event) => {
                row.gap_count = Some(row.seal_for(queue, &[]).into());
                row.event = event.clone();
            }
            Content::Gap { reason, count, id } => {
                let id = id.as_deref().unwrap_or_default().as_bytes();
                let seal = row.seal_for(queue, id).to_be_bytes();
                row.gap_reason = Some(reason.clone());
                row.gap_count = count.map(u64::cast_signed);
                row.event = [&seal, id].concat().into();
            }
        }
        Some(row)
    }

    pub(super) fn queue_id(&self) -> QueueId {
        self.key >> NUMBER_BITS
    }

    pub(super) fn number(&self) -> u64 {
        self.key.cast_unsigned() % END_NUMBER
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.seal().is_some()
    }

    /// Whether the row may have been written for `queue`. Without a seal, an event can at least
    /// tell its profile.
    pub(super) fn belongs_to(&self, queue: &QueueName) -> bool {
        if let Some(seal) = self.seal() {
            return seal == i64::from(self.seal_for(queue, self.gap_id()));
        }
        let profile = Heading::of(&self.event).profile;
        profile.is_empty() || profile == queue.profile
    }

    /// Returns the row's record, which has no content if that fails its checksum.
    pub(super) fn into_record(self) -> Record {
        let number = self.number();
        let content = match &self.gap_reason {
            Some(reason) => {
                let id = String::from_utf8_lossy(self.gap_id()).into_owned();
                Content::Gap {
                    reason: reason.clone(),
                    count: self.gap_count.map(i64::cast_unsigned),
                    id: (!id.is_empty()).then_some(id),
                }
            }
            None => Content::Event(self.event),
        };
        let is_intact = i64::from(checksum(&content)) == self.checksum;
        let mut record = Record::new(number, self.stored_at, content);
        if !is_intact {
            record.content = None;
        }
        record
    }

    fn seal(&self) -> Option<i64> {
        if self.gap_reason.is_none() {
            return self.gap_count;
        }
        Some(u32::from_be_bytes(*self.event.first_chunk()?).into())
    }

    fn gap_id(&self) -> &[u8] {
        match self.gap_reason {
            Some(_) => self.event.get(size_of::<u32>()..).unwrap_or_default(),
            None => &[],
        }
    }

    fn seal_for(&self, queue: &QueueName, gap_id: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for name in [&queue.plugin, &queue.profile] {
            hasher.update(name.as_bytes());
            hasher.update(&[0]);
        }
        hasher.update(&self.number().to_be_bytes());
        hasher.update(&self.stored_at.to_be_bytes());
        hasher.update(gap_id);
        hasher.finalize()
    }
}

fn checksum(content: &Content) -> u32 {
    match content {
        Content::Event(event) => crc32fast::hash(event),
        Content::Gap { reason, count, .. } => {
            let count = count.map_or(-1, i128::from);
            crc32fast::hash(format!("{reason} {count}").as_bytes())
        }
    }
}
