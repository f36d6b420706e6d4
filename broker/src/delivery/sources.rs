//! Which sources are alive, and how far each has got. It is handed the time and does no I/O.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use hookwire_proto::v1::Source;
use indexmap::IndexMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A source that sends no heartbeat for this long is dead. A closed socket says nothing: it may be reconnecting, or a
/// forked child may be keeping the socket open.
const SILENCE: Duration = Duration::from_secs(10);
/// How many ended sources' positions are remembered. One that is forgotten may repeat events, which keep their ids.
const REMEMBERED: usize = 16_384;

pub(super) struct Live {
    pub(super) source: Arc<Source>,
    /// The profiles that it has sent events for, whose observers must hear if it dies.
    pub(super) profiles: BTreeSet<String>,
    pub(super) heard: Instant,
    next_number: u64,
    hung_up: CancellationToken,
}

#[derive(Default)]
pub(super) struct Sources {
    live: HashMap<String, Live>,
    /// The number of each one's next entry, the oldest first.
    ended: IndexMap<String, u64>,
    last_tick: Option<Instant>,
}

impl Sources {
    /// Notes that a source has sent these entries, and returns how many of them it had sent before.
    pub(super) fn handle_batch(
        &mut self,
        source: &Arc<Source>,
        first: u64,
        count: usize,
        now: Instant,
    ) -> usize {
        let next_number = self.live.get(&source.id).map(|live| live.next_number);
        let next_number = next_number
            .or_else(|| self.ended.get(&source.id).copied())
            .unwrap_or(0);
        let live = self.live.entry(source.id.clone());
        let live = live.or_insert_with(|| Live {
            source: Arc::clone(source),
            profiles: BTreeSet::new(),
            heard: now,
            next_number,
            hung_up: CancellationToken::new(),
        });
        (live.heard, live.next_number) = (now, first.saturating_add(count as u64).max(next_number));
        usize::try_from(next_number.saturating_sub(first)).unwrap_or(usize::MAX)
    }

    pub(super) fn note_stream(&mut self, source: &Source, hung_up: CancellationToken) {
        if let Some(live) = self.live.get_mut(&source.id) {
            live.hung_up = hung_up;
        }
    }

    /// Says whether that is news.
    pub(super) fn note_profile(&mut self, source: &Source, profile: &str) -> bool {
        let live = self.live.get_mut(&source.id);
        live.is_some_and(|live| {
            !live.profiles.contains(profile) && live.profiles.insert(profile.to_owned())
        })
    }

    /// A source of the last broker, which is lost unless it comes back in time.
    pub(super) fn expect(&mut self, id: String, profiles: Vec<String>, now: Instant) {
        let source = Arc::new(Source {
            id: id.clone(),
            ..Source::default()
        });
        let live = Live {
            source,
            profiles: profiles.into_iter().collect(),
            heard: now,
            next_number: 0,
            hung_up: CancellationToken::new(),
        };
        self.live.insert(id, live);
    }

    pub(super) fn end(&mut self, source_id: &str) -> Option<Live> {
        let live = self.live.remove(source_id)?;
        if self.ended.len() >= REMEMBERED {
            self.ended.drain(..REMEMBERED / 4);
        }
        self.ended.insert(source_id.to_owned(), live.next_number);
        Some(live)
    }

    /// Ends the sources that have fallen silent. Call it about once a second.
    pub(super) fn handle_tick(&mut self, now: Instant) -> Vec<Live> {
        // If we were the one who was stopped, their heartbeats are waiting to be read.
        if self
            .last_tick
            .replace(now)
            .is_some_and(|last| now - last > SILENCE / 3)
        {
            self.live.values_mut().for_each(|live| live.heard = now);
        }
        self.end_all(|live| now - live.heard >= SILENCE)
    }

    /// Ends the sources that have hung up. A stopping broker cannot wait out their silence, and no other will hear of them.
    pub(super) fn handle_stop(&mut self) -> Vec<Live> {
        self.end_all(|live| live.hung_up.is_cancelled())
    }

    fn end_all(&mut self, is_dead: impl Fn(&Live) -> bool) -> Vec<Live> {
        let dead: Vec<_> = self
            .live
            .iter()
            .filter(|(_, live)| is_dead(live))
            .map(|(id, _)| id.clone())
            .collect();
        dead.iter().filter_map(|id| self.end(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_seconds_of_silence_end_a_source_unless_the_silence_was_ours() {
        let (start, source) = (Instant::now(), Arc::new(Source::default()));
        for (ticks, wanted) in [
            ((0..30).collect::<Vec<_>>(), 10),
            ([0, 1].into_iter().chain(60..90).collect(), 70),
        ] {
            let mut sources = Sources::default();
            sources.handle_batch(&source, 1, 3, start);
            let ended = ticks.into_iter().find(|&second| {
                !sources
                    .handle_tick(start + Duration::from_secs(second))
                    .is_empty()
            });
            assert_eq!(ended, Some(wanted));
            assert_eq!(
                sources.handle_batch(&source, 2, 5, start),
                2,
                "one that returns repeats nothing"
            );
        }
    }
}
