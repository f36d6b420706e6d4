//! Invocations and callbacks: each runs at most once, ends in time, stops when it is cancelled, and
//! stays within its host, its profile, its grant and the limit on depth.

use std::{collections::BTreeMap, time::Duration};

use super::run::Run;
use crate::{
    history::{Fact, Fault, Task, Time},
    roles::{CALLING_BACK, CALM, TIME_LIMIT},
};

/// How long past the time limit a gateway waits for its broker, with what the scheduler may add.
const MARGIN: Duration = Duration::from_millis(2100);
const MAX_DEPTH: u32 = 3;

struct Invocation<'a> {
    host: usize,
    at: Time,
    profile: &'a str,
    depth: u32,
    task: Task,
    worked: Vec<Time>,
    /// The host and the profile of each callback.
    callbacks: Vec<(usize, &'a str)>,
    end: Option<(Time, &'a Result<String, String>)>,
}

pub(super) fn check(run: &Run, breaches: &mut Vec<String>) {
    for (id, invocation) in invocations(run) {
        if let Some(breach) = invocation.breach(run, id) {
            let Invocation {
                profile, task, at, ..
            } = invocation;
            breaches.push(format!(
                "the invocation {id} ({task:?} in {profile} at {at:.3?}) {breach}"
            ));
        }
    }
}

fn invocations<'a>(run: &Run<'a>) -> BTreeMap<&'a str, Invocation<'a>> {
    let mut all = BTreeMap::new();
    for entry in run.history {
        match &entry.fact {
            Fact::Invoked {
                id,
                profile,
                depth,
                task,
            } => {
                let invocation = Invocation {
                    host: entry.process,
                    at: entry.at,
                    profile,
                    depth: *depth,
                    task: *task,
                    worked: Vec::new(),
                    callbacks: Vec::new(),
                    end: None,
                };
                all.insert(id.as_str(), invocation);
            }
            Fact::Worked { id } => known(&mut all, id).worked.push(entry.at),
            Fact::CalledBack { id, profile } => {
                known(&mut all, id).callbacks.push((entry.process, profile))
            }
            Fact::InvocationEnded { id, result } => {
                known(&mut all, id).end = Some((entry.at, result))
            }
            _ => {}
        }
    }
    all
}

fn known<'m, 'a>(all: &'m mut BTreeMap<&str, Invocation<'a>>, id: &str) -> &'m mut Invocation<'a> {
    all.get_mut(id)
        .expect("an invocation is recorded before it is sent")
}

impl Invocation<'_> {
    fn breach(&self, run: &Run, id: &str) -> Option<String> {
        if self.worked.len() > 1 || self.callbacks.len() > 1 {
            return Some("has run twice".to_owned());
        }
        let may_call_back = CALLING_BACK.contains(&self.profile) && self.depth < MAX_DEPTH;
        if let Some(&callback) = self.callbacks.first()
            && !(may_call_back && callback == (self.host, self.profile))
        {
            return Some(format!(
                "has called back {callback:?} at the depth {}",
                self.depth
            ));
        }
        // Nothing can reach a plugin through a broker or a connection that is in trouble.
        if let (Task::Hang, Some(&worked_at)) = (self.task, self.worked.first())
            && !run.is_during(self.at..worked_at, |_| true)
        {
            return Some("has gone on after its time limit, or its cancellation".to_owned());
        }

        let (ended_at, result) = self.end?;
        let period = self.at..ended_at;
        let was_frozen = run.is_during(period.clone(), |fault| fault == Fault::Frozen(self.host));
        if ended_at - self.at > TIME_LIMIT + MARGIN && !was_frozen {
            return Some(format!("has ended only at {ended_at:.3?}"));
        }
        match result {
            Ok(answer) if answer != id || self.worked.is_empty() => {
                Some(format!("has got {answer}"))
            }
            Err(message)
                if message.contains("Nothing was run")
                    && message.starts_with("hookwire")
                    && !self.worked.is_empty() =>
            {
                Some(format!("has run, although: {message}"))
            }
            Err(message)
                if self.must_succeed(may_call_back) && !run.is_cut_off(self.host, period) =>
            {
                Some(format!("has failed (P8): {message}"))
            }
            _ => None,
        }
    }

    fn must_succeed(&self, may_call_back: bool) -> bool {
        self.profile == CALM
            && (self.task == Task::Answer || (self.task != Task::Hang && may_call_back))
    }
}
