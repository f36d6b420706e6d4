//! What the sources and the observers wrote down, and what the soak itself saw. None of it is the broker's word.

use std::{collections::BTreeMap, fs, ops::Range, path::Path, time::Instant};

use anyhow::{Context, Result};

use super::{
    PROFILES,
    recorder::{self, Told},
    source::{SENT, VERDICTS},
};
use crate::party::Usage;

#[derive(Clone, Default)]
pub(super) struct Timeline {
    pub(super) sources_killed: BTreeMap<u32, Instant>,
    /// From each end of a broker until the next was ready.
    pub(super) outages: Vec<Range<Instant>>,
    /// By process, through the second half.
    pub(super) usage: BTreeMap<&'static str, Vec<Usage>>,
    pub(super) survivors: Vec<String>,
}

/// What one observer was told in one profile.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) observer: &'static str,
    pub(super) profile: u8,
    pub(super) told: Vec<Told>,
}

#[derive(Clone)]
pub(super) struct Evidence {
    /// By source, the profile of each of its events.
    pub(super) sent: BTreeMap<u32, Vec<u8>>,
    /// The verdict on each forbidden call.
    pub(super) verdicts: Vec<String>,
    pub(super) accounts: Vec<Account>,
    pub(super) timeline: Timeline,
}

impl Evidence {
    pub(super) fn read(folder: &Path, timeline: Timeline) -> Result<Self> {
        let (mut sent, mut verdicts, mut accounts) = (BTreeMap::new(), Vec::new(), Vec::new());
        for source in (1..).take_while(|source| folder.join(format!("{source}.{SENT}")).exists()) {
            sent.insert(source, fs::read(folder.join(format!("{source}.{SENT}")))?);
            verdicts.extend(
                fs::read_to_string(folder.join(format!("{source}.{VERDICTS}")))?
                    .lines()
                    .map(str::to_owned),
            );
        }
        for (observer, profile) in ["memory", "durable"]
            .into_iter()
            .flat_map(|it| (0..PROFILES as u8).map(move |profile| (it, profile)))
        {
            let path = folder
                .join(format!("data/{observer}/p{profile}"))
                .join(recorder::FILE);
            let lines = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
            accounts.push(Account {
                observer,
                profile,
                told: lines
                    .lines()
                    .filter_map(|line| serde_json::from_str(line).ok())
                    .collect(),
            });
        }
        Ok(Self {
            sent,
            verdicts,
            accounts,
            timeline,
        })
    }

    pub(super) fn summary(&self) -> String {
        let (events, calls) = (
            self.sent.values().map(Vec::len).sum::<usize>(),
            self.verdicts.len(),
        );
        let observer = |name| {
            let told = self
                .accounts
                .iter()
                .filter(|it| it.observer == name)
                .flat_map(|it| &it.told);
            let marks = told.clone().filter_map(|it| {
                if let Told::Event { mark, .. } = it {
                    *mark
                } else {
                    None
                }
            });
            let gaps = told.filter(|it| matches!(it, Told::Gap { .. })).count();
            format!(
                "The {name} observer got {} events and {gaps} gaps.\n",
                marks.collect::<std::collections::HashSet<_>>().len()
            )
        };
        let held = |(name, usage): (&&str, &Vec<Usage>)| {
            let memory: Vec<_> = usage
                .chunks(usage.len().div_ceil(6))
                .map(|part| format!("{:.0}", part[0].mebibytes))
                .collect();
            format!(
                "Through the second half the {name} held {} MiB.\n",
                memory.join(", ")
            )
        };
        let (observers, held) = (
            ["memory", "durable"].map(observer).concat(),
            self.timeline.usage.iter().map(held).collect::<String>(),
        );
        format!(
            "{observers}{held}{} sources sent {events} events, of which {calls} were forbidden calls,",
            self.sent.len()
        )
    }
}
