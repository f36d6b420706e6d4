//! Which sources are alive, and how far each has got.
//!
//! A source numbers its entries, and after a reconnect it sends again all that were not
//! acknowledged. This module says which of those the broker has had already. It also notices a
//! source that has died, so that its turns can be closed (promise P6) and its observers told that
//! events may be missing (promise P7).

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use hashlink::LruCache;
use hookwire_proto::v1::Source;

/// A source that sends no heartbeat for this long is dead. Its socket says nothing either way: the
/// source may be reconnecting, or a forked child may be keeping the socket open.
const MAX_SILENCE: Duration = Duration::from_secs(10);

/// How many ended sources' cursors are remembered. A source that is forgotten and returns may
/// repeat events, which keep their ids.
const REMEMBERED_SOURCES: usize = 16_384;

/// A flag that says whether a source has closed its stream. Clones share the flag.
#[derive(Clone, Default)]
pub struct HangUp {
    is_set: Arc<AtomicBool>,
    /// Whether the stream crosses a network, which may end it while the source lives.
    is_remote: bool,
}

impl HangUp {
    /// Returns the flag of a stream that crosses a network.
    pub fn remote() -> Self {
        Self {
            is_remote: true,
            ..Self::default()
        }
    }

    /// Notes that the source has closed its stream.
    pub fn set(&self) {
        self.is_set.store(true, Ordering::Relaxed);
    }

    fn is_set(&self) -> bool {
        self.is_set.load(Ordering::Relaxed)
    }
}

/// What the broker knows of one source.
pub struct SourceState {
    /// The source's id.
    pub id: String,
    /// The profiles that the source has sent events for, whose observers must hear if it dies.
    pub profiles: BTreeSet<String>,
    /// When the source last sent a batch.
    pub heard_at: Instant,
    /// The number of the first entry that the broker has not had.
    cursor: u64,
    /// The flag of the source's latest stream.
    hang_up: HangUp,
}

impl SourceState {
    fn new(id: String, cursor: u64, now: Instant) -> Self {
        Self {
            id,
            profiles: BTreeSet::new(),
            heard_at: now,
            cursor,
            hang_up: HangUp::default(),
        }
    }
}

/// The registry of sources.
pub struct Sources {
    live: HashMap<String, SourceState>,
    /// The ended sources, in case one of them was only away.
    ended: LruCache<String, Ended>,
    last_tick: Option<Instant>,
    /// When the broker has last gone on after being suspended.
    resumed_at: Option<Instant>,
}

#[derive(Default)]
struct Ended {
    cursor: u64,
    /// The source's profiles, if it has fallen silent on a stream that it may yet go on with.
    profiles: BTreeSet<String>,
}

impl Default for Sources {
    fn default() -> Self {
        Self {
            live: HashMap::new(),
            ended: LruCache::new(REMEMBERED_SOURCES),
            last_tick: None,
            resumed_at: None,
        }
    }
}

impl Sources {
    /// Takes the profiles that a source had before it was taken for dead. The source does not know
    /// of that, so it still counts on the broker to tell those profiles of its end.
    pub fn take_former_profiles(&mut self, source: &Source) -> BTreeSet<String> {
        let ended = self.ended.peek_mut(&source.id);
        ended.map_or_else(BTreeSet::new, |ended| std::mem::take(&mut ended.profiles))
    }

    /// Notes that a source has sent `count` entries, numbered from `first`. Returns how many
    /// entries to skip at the start of the batch, because the source has sent them before.
    pub fn handle_batch(
        &mut self,
        source: &Source,
        first: u64,
        count: usize,
        now: Instant,
    ) -> usize {
        let state = self.live.entry(source.id.clone()).or_insert_with_key(|id| {
            let cursor = self.ended.remove(id).unwrap_or_default().cursor;
            SourceState::new(id.clone(), cursor, now)
        });
        let repeats = state.cursor.saturating_sub(first);
        state.cursor = state.cursor.max(first.saturating_add(count as u64));
        state.heard_at = now;
        usize::try_from(repeats).unwrap_or(usize::MAX)
    }

    /// Notes the flag of the stream that the source is using now.
    pub fn note_stream(&mut self, source: &Source, hang_up: HangUp) {
        if let Some(state) = self.live.get_mut(&source.id) {
            state.hang_up = hang_up;
        }
    }

    /// Notes that the source has sent an event of `profile`, and returns whether that is the first.
    pub fn note_profile(&mut self, source: &Source, profile: &str) -> bool {
        let Some(state) = self.live.get_mut(&source.id) else {
            return false;
        };
        // Looking first saves an allocation for every event but the first.
        !state.profiles.contains(profile) && state.profiles.insert(profile.to_owned())
    }

    /// Adds a source of the previous broker, which counts as dead unless it comes back in time.
    pub fn expect(&mut self, id: String, profiles: Vec<String>, now: Instant) {
        let entry = self.live.entry(id);
        let state = entry.or_insert_with_key(|id| SourceState::new(id.clone(), 0, now));
        state.profiles.extend(profiles);
    }

    /// Whether the source has sent this broker a batch.
    pub fn has_been_heard(&self, source_id: &str) -> bool {
        let state = self.live.get(source_id);
        state.is_some_and(|state| state.cursor > 0) || self.ended.contains_key(source_id)
    }

    /// Returns the id of the live source that calls itself `own_id`, unless it has a stream open on
    /// which more may come. The id of a source with a token has a prefix.
    pub fn find_quiet(&self, own_id: &str) -> Option<String> {
        let mut states = self.live.values();
        let state = states.find(|state| state.id.rsplit(':').next() == Some(own_id))?;
        (state.cursor == 0 || state.hang_up.is_set()).then(|| state.id.clone())
    }

    /// Returns the source's profiles, if a batch that begins at number `first` leaves out entries
    /// that the broker has never had. Of a source's time with an earlier broker nothing is known.
    pub fn profiles_missing_entries(&self, source: &Source, first: u64) -> Vec<String> {
        match self.live.get(&source.id) {
            Some(state) if 0 < state.cursor && state.cursor < first => {
                state.profiles.iter().cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Ends a source. Returns `None` if the source was not alive.
    pub fn end(&mut self, source_id: &str) -> Option<SourceState> {
        let state = self.live.remove(source_id)?;
        let ended = Ended {
            cursor: state.cursor,
            profiles: BTreeSet::new(),
        };
        self.ended.insert(state.id.clone(), ended);
        Some(state)
    }

    /// Ends and returns the sources that have fallen silent. Call this about once a second.
    pub fn handle_tick(&mut self, now: Instant) -> Vec<SourceState> {
        // A long pause between ticks means that the broker itself was suspended. The sources'
        // heartbeats are then still waiting to be read, so their silence proves nothing. The first
        // tick may come after such a pause too.
        let pause = self.last_tick.replace(now).map(|last_tick| now - last_tick);
        let was_suspended = pause.is_some_and(|pause| pause > MAX_SILENCE / 3);
        if was_suspended {
            self.resumed_at = Some(now);
        }
        if was_suspended || pause.is_none() {
            for state in self.live.values_mut() {
                state.heard_at = now;
            }
        }
        self.end_all(|state| now - state.heard_at >= MAX_SILENCE)
    }

    /// Ends and returns the sources that have hung up on this machine. A stopping broker cannot
    /// wait out their silence. The next broker does that for the others.
    pub fn handle_stop(&mut self, now: Instant) -> Vec<SourceState> {
        // A broker that resumes closes streams itself, since their pings seem overdue.
        if self.resumed_at.is_some_and(|at| now - at < MAX_SILENCE) {
            return Vec::new();
        }
        self.end_all(|state| state.hang_up.is_set() && !state.hang_up.is_remote)
    }

    fn end_all(&mut self, is_dead: impl Fn(&SourceState) -> bool) -> Vec<SourceState> {
        let mut dead = Vec::new();
        for (id, state) in self.live.extract_if(|_, state| is_dead(state)) {
            let mut ended = Ended {
                cursor: state.cursor,
                profiles: BTreeSet::new(),
            };
            if state.cursor > 0 && !state.hang_up.is_set() {
                ended.profiles.clone_from(&state.profiles);
            }
            self.ended.insert(id, ended);
            dead.push(state);
        }
        dead
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::start_time;

    #[test]
    fn a_stop_ends_a_source_that_has_hung_up_unless_a_network_or_a_suspension_may_be_the_cause() {
        let start = start_time();
        let source = Source::default();
        for (hang_up, pause, ended) in [
            (HangUp::default(), 1, 1),
            (HangUp::default(), 9, 0),
            (HangUp::remote(), 1, 0),
        ] {
            let mut sources = Sources::default();
            sources.handle_tick(start);
            sources.handle_batch(&source, 1, 1, start);
            let now = start + Duration::from_secs(pause);
            sources.handle_tick(now);
            sources.note_stream(&source, hang_up.clone());
            hang_up.set();
            assert_eq!(sources.handle_stop(now).len(), ended);
        }
    }

    #[test]
    fn a_silent_sources_profiles_are_kept_for_as_long_as_its_stream_may_go_on() {
        let start = start_time();
        let source = Source::default();
        for (has_hung_up, kept) in [(false, 1), (true, 0)] {
            let mut sources = Sources::default();
            let hang_up = HangUp::default();
            sources.handle_tick(start);
            sources.handle_batch(&source, 1, 1, start);
            sources.note_stream(&source, hang_up.clone());
            sources.note_profile(&source, "work");
            if has_hung_up {
                hang_up.set();
            }
            for second in 1..=10 {
                sources.handle_tick(start + Duration::from_secs(second));
            }
            assert_eq!(sources.take_former_profiles(&source).len(), kept);
        }
    }

    #[test]
    fn ten_seconds_of_silence_end_a_source_unless_the_silence_was_ours() {
        let start = start_time();
        let source = Source::default();
        let steady_ticks: Vec<u64> = (0..30).collect();
        let interrupted_ticks: Vec<u64> = (0..2).chain(60..90).collect();
        let late_ticks: Vec<u64> = (60..90).collect();
        for (ticks, wanted) in [
            (steady_ticks, 10),
            (interrupted_ticks, 70),
            (late_ticks, 70),
        ] {
            let mut sources = Sources::default();
            sources.handle_batch(&source, 1, 3, start);
            let ended_at = ticks.into_iter().find(|&second| {
                let now = start + Duration::from_secs(second);
                !sources.handle_tick(now).is_empty()
            });
            assert_eq!(ended_at, Some(wanted));
            let repeats = sources.handle_batch(&source, 2, 5, start);
            assert_eq!(repeats, 2, "a source that returns repeats nothing");
        }
    }
}
