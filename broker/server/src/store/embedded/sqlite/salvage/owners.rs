//! Works out which queue a salvaged row belongs to, although the table `queues` may be damaged.
//!
//! A row goes only to a queue that its seal or its event confirms (promise P5).

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
};

use hookwire_proto::names;

use super::{
    image::{Image, QUEUES_ROOT},
    page::{self, Value},
};
use crate::store::{
    QueueName,
    embedded::sqlite::row::{MAX_QUEUE_ID, QueueId, Row},
};

pub(super) struct Owners {
    /// Each queue that the damaged database may have held, with the ids that it is seen to have.
    pub(super) queues: BTreeMap<QueueName, BTreeSet<QueueId>>,
    by_id: HashMap<QueueId, QueueName>,
    /// The queues that the manifest names and the table lacks.
    unlisted: Vec<QueueName>,
    /// The queues that the configuration or the ledger names.
    known: Vec<QueueName>,
}

impl Owners {
    pub(super) fn read(
        image: &Image,
        in_manifest: &[QueueName],
        known: &[QueueName],
    ) -> io::Result<Self> {
        let tree = image.walk(QUEUES_ROOT)?;
        let mut by_id = HashMap::new();
        for leaf in &tree.leaves {
            for cell in image.cells(leaf.page)? {
                if let Some(name) = name_in(&cell.local)
                    && (1..=MAX_QUEUE_ID).contains(&cell.key)
                {
                    by_id.insert(cell.key, name);
                }
            }
        }

        let mut unlisted = in_manifest.to_vec();
        unlisted.retain(|name| !by_id.values().any(|listed| listed == name));
        if !unlisted.is_empty() {
            // A name that only the table has may be a garbled copy of a missing one.
            by_id.retain(|_, name| in_manifest.contains(name) || known.contains(name));
        }

        let mut queues: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (&id, name) in &by_id {
            queues.entry(name.clone()).or_default().insert(id);
        }
        let has_no_list = in_manifest.is_empty() && (by_id.is_empty() || !tree.broken.is_empty());
        for name in if has_no_list { known } else { &unlisted } {
            queues.entry(name.clone()).or_default();
        }
        Ok(Self {
            queues,
            by_id,
            unlisted,
            known: known.to_vec(),
        })
    }

    /// Returns the queue that `row` was written for, if that is certain.
    pub(super) fn find(&mut self, row: &Row) -> Option<QueueName> {
        let id = row.queue_id();
        if let Some(name) = self.by_id.get(&id)
            && row.belongs_to(name)
        {
            return Some(name.clone());
        }

        let name = if row.is_sealed() {
            let mut candidates = self.queues.keys().chain(&self.known);
            candidates.find(|name| row.belongs_to(name))?.clone()
        } else if self.by_id.contains_key(&id) {
            return None;
        } else {
            self.only_candidate(row)?
        };
        let ids = self.queues.entry(name.clone()).or_default();
        if (1..=MAX_QUEUE_ID).contains(&id) {
            ids.insert(id);
            self.by_id.entry(id).or_insert_with(|| name.clone());
        }
        Some(name)
    }

    /// An event without a seal tells only its profile, which is enough if that has one queue.
    fn only_candidate(&self, row: &Row) -> Option<QueueName> {
        let mut candidates = self.unlisted.iter().filter(|name| row.belongs_to(name));
        let first = candidates.next()?;
        candidates.next().is_none().then(|| first.clone())
    }
}

fn name_in(row: &[u8]) -> Option<QueueName> {
    let [Value::Null, Value::Text(plugin), Value::Text(profile)] = page::columns(row)?[..] else {
        return None;
    };
    (names::is_valid(plugin) && names::is_valid(profile)).then(|| QueueName {
        plugin: plugin.to_owned(),
        profile: profile.to_owned(),
    })
}
