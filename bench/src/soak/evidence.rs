//! Collects what the sources and the observers wrote down, and what the soak itself saw.
//!
//! Nothing here is taken from the broker's own counters, so a broker cannot vouch for itself.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    ops::Range,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};

use super::{
    CROWD, PROFILES,
    recorder::{self, Record},
    source::{FalseBlock, false_blocks_file, sent_file, verdicts_file},
};
use crate::process::Usage;

const OBSERVERS: [&str; 2] = ["memory", "durable"];

/// What `status` said during and after one disk fault.
#[derive(Clone)]
pub(super) struct DiskEpisode {
    /// What was wrong with the disk.
    pub(super) fault: &'static str,
    /// How long a full or stalled disk had been so when `status` last said ready.
    pub(super) last_ready_after: Duration,
    /// What happened instead, if the broker did not become ready once the fault was over.
    pub(super) unrecovered: Option<String>,
}

impl DiskEpisode {
    pub(super) fn new(fault: &'static str) -> Self {
        Self {
            fault,
            last_ready_after: Duration::ZERO,
            unrecovered: None,
        }
    }
}

/// What the soak itself did and saw.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    /// When each source was killed, by its number.
    pub(super) sources_killed: BTreeMap<u32, Instant>,
    /// The times from each end of a broker until the next broker was ready.
    pub(super) outages: Vec<Range<Instant>>,
    /// When each crowding source ran, by its number. Other processes' times are compared with
    /// these.
    pub(super) crowds: BTreeMap<u32, Range<SystemTime>>,
    pub(super) disk_episodes: Vec<DiskEpisode>,
    /// Samples through the second half of the soak, by the name of the process.
    pub(super) usage: BTreeMap<&'static str, Vec<Usage>>,
    /// The processes that still ran after the last broker had stopped.
    pub(super) survivors: Vec<String>,
}

impl Timeline {
    pub(super) fn has_always_recovered(&self) -> bool {
        self.disk_episodes
            .iter()
            .all(|episode| episode.unrecovered.is_none())
    }

    pub(super) fn record_usage(&mut self, process: &'static str, usage: Usage) {
        self.usage.entry(process).or_default().push(usage);
    }
}

/// What one observer received in one profile, in order.
#[derive(Clone)]
pub(super) struct ObserverLog {
    pub(super) observer: &'static str,
    pub(super) profile: u8,
    pub(super) records: Vec<Record>,
}

impl ObserverLog {
    fn read(folder: &Path, observer: &'static str, profile: u8) -> Result<Self> {
        let path = folder.join(recorder::file(observer, &format!("p{profile}")));
        // An observer that has received nothing has no file.
        let text = match path.exists() {
            true => fs::read_to_string(&path).with_context(|| path.display().to_string())?,
            false => String::new(),
        };
        // A line that does not parse was cut short by a kill, and so was never acknowledged.
        let records = text
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok());
        Ok(Self {
            observer,
            profile,
            records: records.collect(),
        })
    }
}

#[derive(Clone)]
pub(super) struct Evidence {
    /// For each source, the profile of each of its events.
    pub(super) sent: BTreeMap<u32, Vec<u8>>,
    /// The verdict on each forbidden call.
    pub(super) verdicts: Vec<String>,
    pub(super) false_blocks: Vec<FalseBlock>,
    pub(super) logs: Vec<ObserverLog>,
    pub(super) timeline: Timeline,
}

impl Evidence {
    pub(super) fn read(folder: &Path, timeline: Timeline) -> Result<Self> {
        let mut sent = BTreeMap::new();
        let mut verdicts = Vec::new();
        let mut false_blocks = Vec::new();
        let mut source = 1;
        while sent_file(folder, source).exists() {
            sent.insert(source, fs::read(sent_file(folder, source))?);
            let text = fs::read_to_string(verdicts_file(folder, source))?;
            verdicts.extend(text.lines().map(str::to_owned));
            for line in fs::read_to_string(false_blocks_file(folder, source))?.lines() {
                // A kill may have cut the last line short.
                false_blocks.extend(serde_json::from_str::<FalseBlock>(line));
            }
            source += 1;
        }

        let mut logs = Vec::new();
        for observer in OBSERVERS {
            for profile in 0..PROFILES {
                logs.push(ObserverLog::read(folder, observer, profile)?);
            }
        }
        Ok(Self {
            sent,
            verdicts,
            false_blocks,
            logs,
            timeline,
        })
    }

    /// Sums the run up. The caller ends the last sentence with the time that the run took.
    pub(super) fn summary(&self) -> String {
        let mut summary = String::new();
        for observer in OBSERVERS {
            summary += &self.describe_observer(observer);
        }
        for (process, usage) in &self.timeline.usage {
            summary += &describe_memory(process, usage);
        }

        let sources = self.sent.len();
        let events: usize = self.sent.values().map(Vec::len).sum();
        let profiles = self.sent.values().flatten();
        let of_crowd = profiles.filter(|&&profile| profile == CROWD).count();
        let calls = self.verdicts.len();
        summary += &format!(
            "{sources} sources sent {events} events, of which {of_crowd} were the crowd's and \
             {calls} were forbidden calls,"
        );
        summary
    }

    fn describe_observer(&self, name: &str) -> String {
        let mut distinct_events = HashSet::new();
        let mut gaps = BTreeMap::<&str, u64>::new();
        for log in self.logs.iter().filter(|log| log.observer == name) {
            distinct_events.extend(log.records.iter().filter_map(Record::mark));
            for reason in log.records.iter().filter_map(Record::gap_reason) {
                *gaps.entry(reason).or_default() += 1;
            }
        }
        let events = distinct_events.len();
        format!("The {name} observer got {events} events, and these gaps: {gaps:?}.\n")
    }
}

/// Lists up to six evenly spaced samples of a process's memory.
fn describe_memory(process: &str, usage: &[Usage]) -> String {
    let samples = usage.iter().step_by(usage.len().div_ceil(6));
    let figures: Vec<_> = samples
        .map(|sample| format!("{:.0}", sample.mebibytes))
        .collect();
    format!(
        "Through the second half the {process} held {} MiB.\n",
        figures.join(", ")
    )
}
