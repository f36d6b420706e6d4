//! A history, arranged for the questions that the checks ask.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    time::Duration,
};

use crate::{
    history::{Entry, EventName, Exposure, Fact, Fault, Files, Time},
    os::Stall,
    roles::{AUDIT, MOVING, NOISY, STEADY},
};

pub(super) const FOR_EVER: Time = Duration::from_secs(1 << 30);
/// How long the broker and the gateways take to recover once the cause of a fault is gone.
pub(super) const RECOVERY: Duration = Duration::from_millis(1500);
/// How long a note may take to reach the ledger's file, since no host and no observer waits for it.
pub(super) const NOTED_WITHIN: Duration = Duration::from_millis(30);

pub(super) struct Run<'a> {
    pub(super) history: &'a [Entry],
    /// In the order in which they were fired.
    pub(super) events: Vec<Fired<'a>>,
    /// The index of each event, by its id.
    pub(super) index: HashMap<&'a str, usize>,
    faults: Vec<(Fault, Range<Time>)>,
    /// What each observer has got in each profile, by the two names.
    received: BTreeMap<(&'a str, &'a str), Received<'a>>,
}

pub(super) struct Fired<'a> {
    pub(super) name: &'a EventName,
    pub(super) host: usize,
    pub(super) host_started_at: Time,
    pub(super) at: Time,
    pub(super) command: Option<&'a str>,
    /// `None` if the host has ended first.
    pub(super) returned_at: Option<Time>,
    pub(super) runs: Option<&'a str>,
    /// When the host knew that the broker had acknowledged the event.
    pub(super) acknowledged_at: Option<Time>,
}

#[derive(Default)]
pub(super) struct Received<'a> {
    /// The first delivery of each event, in order.
    pub(super) events: Vec<Delivered<'a>>,
    pub(super) times: HashMap<&'a str, Time>,
    /// Without repeats.
    pub(super) gaps: Vec<Gap<'a>>,
    /// The processes that have taken the events.
    pub(super) processes: HashSet<usize>,
}

pub(super) struct Delivered<'a> {
    pub(super) name: &'a EventName,
    pub(super) at: Time,
    pub(super) close_reason: Option<&'a str>,
}

pub(super) struct Gap<'a> {
    id: &'a str,
    pub(super) at: Time,
    pub(super) reason: &'a str,
    pub(super) count: Option<u64>,
}

impl<'a> Run<'a> {
    pub(super) fn new(history: &'a [Entry]) -> Self {
        let mut run = Self {
            history,
            events: Vec::new(),
            index: HashMap::new(),
            faults: Vec::new(),
            received: BTreeMap::new(),
        };
        for profile in crate::roles::PROFILES {
            run.received.entry((STEADY, profile)).or_default();
        }
        for profile in [NOISY, MOVING] {
            run.received.entry((AUDIT, profile)).or_default();
        }
        let mut hosts_started_at = HashMap::new();
        for entry in history {
            if matches!(entry.fact, Fact::GatewayStarting) {
                hosts_started_at.insert(entry.process, entry.at);
            }
            let host_started_at = hosts_started_at.get(&entry.process).copied();
            run.add(entry, host_started_at.unwrap_or_default());
        }
        run
    }

    fn add(&mut self, entry: &'a Entry, host_started_at: Time) {
        let at = entry.at;
        match &entry.fact {
            Fact::Fired { event, command } => {
                self.index.insert(&event.id, self.events.len());
                self.events.push(Fired {
                    name: event,
                    host: entry.process,
                    host_started_at,
                    at,
                    command: command.as_deref(),
                    returned_at: None,
                    runs: None,
                    acknowledged_at: None,
                });
            }
            Fact::Returned { id, runs } => {
                let event = &mut self.events[self.index[id.as_str()]];
                event.returned_at = Some(at);
                event.runs = runs.as_deref();
            }
            Fact::Acknowledged { until } => {
                for event in &mut self.events {
                    let is_covered = event.returned_at.is_some_and(|returned| returned < *until);
                    if event.host == entry.process && is_covered {
                        event.acknowledged_at.get_or_insert(at);
                    }
                }
            }
            Fact::Observed {
                plugin,
                event,
                close_reason,
            } => {
                let received = self.received.entry((plugin, &event.profile)).or_default();
                received.processes.insert(entry.process);
                if *received.times.entry(&event.id).or_insert(at) == at {
                    let close_reason = close_reason.as_deref();
                    received.events.push(Delivered {
                        name: event,
                        at,
                        close_reason,
                    });
                }
            }
            Fact::Gap {
                plugin,
                profile,
                id,
                reason,
                count,
            } => {
                let gaps = &mut self.received.entry((plugin, profile)).or_default().gaps;
                if gaps.iter().all(|gap| gap.id != id) {
                    gaps.push(Gap {
                        id,
                        at,
                        reason,
                        count: *count,
                    });
                }
            }
            Fact::Began(fault) => self.faults.push((*fault, at..FOR_EVER)),
            Fact::Ended(fault) => {
                let mut spans = self.faults.iter_mut();
                if let Some((_, span)) =
                    spans.find(|(kind, span)| kind == fault && span.end == FOR_EVER)
                {
                    span.end = at;
                }
            }
            _ => {}
        }
    }

    /// Returns each observer and profile, with what the observer has got there.
    pub(super) fn queues(&self) -> impl Iterator<Item = (&'a str, &'a str, &Received<'a>)> {
        let all = self.received.iter();
        all.map(|(&(plugin, profile), received)| (plugin, profile, received))
    }

    /// Returns the times of each fault that `is_wanted`.
    pub(super) fn spans(
        &self,
        is_wanted: impl Fn(Fault) -> bool,
    ) -> impl Iterator<Item = Range<Time>> {
        let wanted = self
            .faults
            .iter()
            .filter(move |(fault, _)| is_wanted(*fault));
        wanted.map(|(_, span)| span.clone())
    }

    /// Whether a fault that `is_wanted`, or the recovery from it, overlaps `period`.
    pub(super) fn is_during(&self, period: Range<Time>, is_wanted: impl Fn(Fault) -> bool) -> bool {
        self.spans(is_wanted).any(|span| overlaps(&span, &period))
    }

    /// Whether anything has come between a host and the broker during `period`.
    pub(super) fn is_cut_off(&self, host: usize, period: Range<Time>) -> bool {
        // No socket can be made again on a disk whose writes hang.
        let mut stalls = self.spans(|fault| fault == Fault::DiskStalled(Stall::WritesAndSyncs));
        let lacks_sockets = stalls.any(|stall| {
            overlaps(&stall, &period)
                && self.is_during(stall, |fault| fault == Fault::Deleted(Files::Sockets))
        });
        lacks_sockets
            || self.is_during(period, |fault| match fault {
                Fault::BrokerAway { .. } | Fault::BrokerFrozen | Fault::Deleted(Files::Sockets) => {
                    true
                }
                Fault::Frozen(number) | Fault::Partitioned(number) | Fault::Killed(number) => {
                    number == host
                }
                _ => false,
            })
    }

    /// Whether the ledger may have been without its files, or unable to write them, when a process
    /// ended after `since`. No note could then be left.
    pub(super) fn has_lost_notes(&self, since: Time) -> bool {
        let is_end = |fault| {
            matches!(
                fault,
                Fault::BrokerAway { .. } | Fault::Killed(_) | Fault::HostStopped
            )
        };
        self.spans(is_end).any(|end| {
            let stalls = self.spans(|fault| fault == Fault::DiskStalled(Stall::WritesAndSyncs));
            let deletions =
                self.spans(|fault| matches!(fault, Fault::Deleted(Files::Ledger | Files::AllData)));
            let is_hit = |span: Range<Time>| {
                span.start <= end.end + RECOVERY && end.start <= span.end + RECOVERY
            };
            end.end + RECOVERY >= since
                && stalls
                    .chain(deletions.map(|deletion| self.until_repairable(deletion)))
                    .any(is_hit)
        })
    }

    /// Extends a fault by the time for which others keep its harm from being repaired.
    pub(super) fn until_repairable(&self, mut span: Range<Time>) -> Range<Time> {
        let hinders = |fault| {
            use Fault::*;
            matches!(
                fault,
                BrokerFrozen | Frozen(_) | DiskFull | DiskStalled(Stall::WritesAndSyncs)
            )
        };
        for other in self.spans(hinders) {
            if other.start <= span.end + RECOVERY {
                span.end = span.end.max(other.end);
            }
        }
        span
    }

    /// Returns the configurations that may have been in force at some time in `period`.
    pub(super) fn configurations(&self, period: Range<Time>) -> Vec<Exposure> {
        let mut oldest = Duration::ZERO;
        for entry in self
            .history
            .iter()
            .take_while(|entry| entry.at <= period.start)
        {
            if let Fact::InForce { configured_at } = entry.fact {
                oldest = oldest.max(configured_at);
            }
        }
        let mut configurations = Vec::new();
        for entry in self
            .history
            .iter()
            .take_while(|entry| entry.at <= period.end)
        {
            if let Fact::Configured(exposure) = entry.fact
                && entry.at >= oldest
            {
                configurations.push(exposure);
            }
        }
        configurations
    }

    /// Whether the observer was listed for as long as it took the event to reach the broker. A
    /// gateway that is cut off may still have the plan with which it started.
    pub(super) fn is_owed(&self, plugin: &str, event: &Fired) -> bool {
        if plugin != AUDIT || event.name.profile != MOVING {
            return true;
        }
        let period = event.host_started_at..event.acknowledged_at.unwrap_or(FOR_EVER);
        self.configurations(period)
            .iter()
            .all(|config| config.is_audited)
    }
}

/// Whether a fault's `span`, or the recovery from it, overlaps `period`.
fn overlaps(span: &Range<Time>, period: &Range<Time>) -> bool {
    span.start <= period.end && period.start <= span.end + RECOVERY
}
