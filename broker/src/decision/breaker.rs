//! Stops waiting for a plugin that has stopped answering.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BreakerPolicy {
    /// How many calls in a row must go unanswered.
    pub(crate) failures: u32,
    /// How long after the last of them a probe is let through.
    pub(crate) cooldown: Duration,
}

impl Default for BreakerPolicy {
    fn default() -> Self {
        Self {
            failures: 5,
            cooldown: Duration::from_secs(1),
        }
    }
}

/// One plugin's breaker for one profile and hook.
#[derive(Debug)]
pub(crate) struct Breaker {
    policy: BreakerPolicy,
    failures: u32,
    /// When the plugin last answered, or connected.
    last_alive: Option<Instant>,
    /// Set while it is open.
    next_probe: Option<Instant>,
}

impl Breaker {
    pub(crate) fn new(policy: BreakerPolicy) -> Self {
        Self {
            policy,
            failures: 0,
            last_alive: None,
            next_probe: None,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether a call that ends by `deadline` may be made. While it is open, one probe at a time may.
    pub(crate) fn admits(&mut self, now: Instant, deadline: Instant) -> bool {
        match &mut self.next_probe {
            None => true,
            Some(next_probe) if now < *next_probe => false,
            Some(next_probe) => {
                *next_probe = deadline;
                true
            }
        }
    }

    /// The plugin answered or connected at this time. Older news is ignored.
    pub(crate) fn handle_alive(&mut self, at: Instant) {
        if self.last_alive < Some(at) {
            *self = Self {
                last_alive: Some(at),
                ..Self::new(self.policy)
            };
        }
    }

    /// A call that began at `started` timed out or lost its connection.
    pub(crate) fn handle_silence(&mut self, started: Instant, now: Instant) {
        // If it has answered another call since, the trouble was with this call and not with the plugin.
        if self.last_alive <= Some(started) {
            self.failures = self.failures.saturating_add(1);
            if self.failures >= self.policy.failures {
                self.next_probe = Some(now + self.policy.cooldown);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after_silences(count: u32, at: Instant) -> Breaker {
        let mut breaker = Breaker::new(BreakerPolicy::default());
        (0..count).for_each(|_| breaker.handle_silence(at, at));
        breaker
    }

    #[test]
    fn it_opens_at_the_fifth_silence_and_lets_one_probe_through() {
        let start = Instant::now();
        assert!(after_silences(4, start).admits(start, start + SECOND));

        let mut breaker = after_silences(5, start);
        assert!(!breaker.admits(start + SECOND / 2, start + 9 * SECOND));
        assert!(breaker.admits(start + SECOND, start + 3 * SECOND));
        assert!(
            !breaker.admits(start + 2 * SECOND, start + 9 * SECOND),
            "a probe is out"
        );
        breaker.handle_alive(start + 2 * SECOND);
        assert!(!breaker.is_open());
    }

    #[test]
    fn a_probe_that_is_abandoned_does_not_keep_it_open_for_good() {
        let start = Instant::now();
        let mut breaker = after_silences(5, start);
        assert!(breaker.admits(start + SECOND, start + 2 * SECOND));
        assert!(breaker.admits(start + 2 * SECOND, start + 3 * SECOND));
    }

    #[test]
    fn calls_that_hang_while_others_are_answered_do_not_open_it() {
        let start = Instant::now();
        let mut breaker = after_silences(0, start);
        breaker.handle_alive(start + SECOND);
        (0..100).for_each(|_| breaker.handle_silence(start, start + 2 * SECOND));
        assert!(!breaker.is_open());
    }
}
