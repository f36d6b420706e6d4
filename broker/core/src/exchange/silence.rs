//! Tells a stream that has stopped answering calls from one on which some calls hang.
//!
//! The remedy for silence is a restart or a hang-up, which reaches every profile of a shared
//! plugin. So the timeouts of one profile are no silence while another is being answered (promise
//! P8).

use std::time::{Duration, Instant};

use crate::fair::Slot;

/// For this long after its last answer, a profile counts as being answered.
const ANSWERED_LATELY: Duration = Duration::from_secs(60);

/// A run of calls that have timed out, with no answer to any call since the first was sent.
#[derive(Clone, Copy)]
pub(super) struct Silence {
    pub(super) calls: u64,
    pub(super) since: Instant,
    /// The profile of all these calls, unless they are of several.
    only_of: Option<Slot>,
}

#[derive(Clone, Copy)]
struct Answer {
    slot: Slot,
    at: Instant,
}

#[derive(Default)]
pub(super) struct Liveness {
    silence: Option<Silence>,
    last_reply_at: Option<Instant>,
    /// The last answers of the two profiles that were answered last, newest first.
    answers: [Option<Answer>; 2],
}

impl Liveness {
    /// The plugin has answered one of a profile's calls in time.
    pub(super) fn note_answer(&mut self, slot: Slot, now: Instant) {
        self.note_reply(now);
        if self.answers[0].is_some_and(|last| last.slot != slot) {
            self.answers.swap(0, 1);
        }
        self.answers[0] = Some(Answer { slot, at: now });
    }

    /// The plugin has replied to a call. Even a late reply shows that the plugin is alive.
    pub(super) fn note_reply(&mut self, now: Instant) {
        self.silence = None;
        self.last_reply_at = Some(now);
    }

    /// A profile's call that was sent at `sent_at` has timed out. A call that `was_delayed` had too
    /// little time to show that its profile is affected too.
    pub(super) fn note_timeout(&mut self, slot: Slot, sent_at: Instant, was_delayed: bool) {
        // If the plugin has answered another call since, only this one call was at fault.
        if self.last_reply_at > Some(sent_at) {
            return;
        }
        let silence = self.silence.get_or_insert(Silence {
            calls: 0,
            since: sent_at,
            only_of: Some(slot),
        });
        silence.calls += 1;
        silence
            .only_of
            .take_if(|first| *first != slot && !was_delayed);
    }

    /// Returns the silence, if it speaks against the whole stream.
    pub(super) fn silence(&self, now: Instant) -> Option<Silence> {
        let silence = self.silence?;
        let Some(slot) = silence.only_of else {
            return Some(silence);
        };
        let mut answers = self.answers.iter().flatten();
        let answers_others =
            answers.any(|answer| answer.slot != slot && now - answer.at < ANSWERED_LATELY);
        (!answers_others).then_some(silence)
    }
}
