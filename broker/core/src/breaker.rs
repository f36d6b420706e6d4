//! A circuit breaker, which stops hosts from waiting for a plugin that has stopped answering.
//!
//! Only silence opens the breaker. A plugin that answers with blocks or errors is alive. While the
//! breaker is open, calls fail at once under their usual failure policy (promise P3).

use std::time::Instant;

use crate::limits::BreakerPolicy;

/// One plugin's breaker for one profile and hook.
#[derive(Debug)]
pub struct Breaker {
    policy: BreakerPolicy,
    /// How many calls in a row have gone unanswered.
    failures: u32,
    /// When the plugin last answered or connected.
    last_alive: Option<Instant>,
    /// When the next probe may go through. The breaker is open while this is set.
    next_probe: Option<Instant>,
}

impl Breaker {
    /// Returns a closed breaker.
    pub fn new(policy: BreakerPolicy) -> Self {
        Self {
            policy,
            failures: 0,
            last_alive: None,
            next_probe: None,
        }
    }

    /// Whether calls fail at once, apart from probes.
    pub fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    /// Whether a call that ends by `deadline` may be made. An open breaker lets one call through at
    /// a time, as a probe.
    pub fn try_call(&mut self, now: Instant, deadline: Instant) -> bool {
        match self.next_probe {
            None => true,
            Some(next_probe) if now < next_probe => false,
            Some(_) => {
                // The probe may be cancelled, and then the breaker hears nothing more of it. So
                // the next probe is scheduled now, for the time when this one must have ended.
                self.next_probe = Some(deadline);
                true
            }
        }
    }

    /// The plugin answered or connected at the time `at`. Only newer news closes the breaker.
    pub fn handle_alive(&mut self, at: Instant) {
        if self.last_alive < Some(at) {
            self.last_alive = Some(at);
            self.failures = 0;
            self.next_probe = None;
        }
    }

    /// A call that began at `started` has timed out or lost its connection.
    pub fn handle_silence(&mut self, started: Instant, now: Instant) {
        // If the plugin has answered another call since, only this one call was at fault.
        if self.last_alive > Some(started) {
            return;
        }
        self.failures = self.failures.saturating_add(1);
        if self.failures >= self.policy.failures {
            self.next_probe = Some(now + self.policy.cooldown);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::start_time;

    const SECOND: Duration = Duration::from_secs(1);

    fn after_silences(count: u32, at: Instant) -> Breaker {
        let mut breaker = Breaker::new(BreakerPolicy::default());
        for _ in 0..count {
            breaker.handle_silence(at, at);
        }
        breaker
    }

    #[test]
    fn it_opens_at_the_fifth_silence_and_lets_one_probe_through() {
        let start = start_time();
        assert!(after_silences(4, start).try_call(start, start + SECOND));

        let mut breaker = after_silences(5, start);
        assert!(!breaker.try_call(start + SECOND / 2, start + 9 * SECOND));
        assert!(breaker.try_call(start + SECOND, start + 3 * SECOND));
        assert!(
            !breaker.try_call(start + 2 * SECOND, start + 9 * SECOND),
            "a probe is out"
        );
        breaker.handle_alive(start + 2 * SECOND);
        assert!(!breaker.is_open());
    }

    #[test]
    fn a_probe_that_is_abandoned_does_not_keep_it_open_for_good() {
        let start = start_time();
        let mut breaker = after_silences(5, start);
        assert!(breaker.try_call(start + SECOND, start + 2 * SECOND));
        assert!(breaker.try_call(start + 2 * SECOND, start + 3 * SECOND));
    }

    #[test]
    fn calls_that_hang_while_others_are_answered_do_not_open_it() {
        let start = start_time();
        let mut breaker = after_silences(0, start);
        breaker.handle_alive(start + SECOND);
        for _ in 0..100 {
            breaker.handle_silence(start, start + 2 * SECOND);
        }
        assert!(!breaker.is_open());
    }
}
