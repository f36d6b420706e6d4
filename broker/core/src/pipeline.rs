//! Whom to ask about an event, in what order and by when, and what the answers come to.
//!
//! A *decider* is a plugin that the host waits for. Deciders are asked in two stages:
//!
//! 1. The **sequential** stage asks the transforms one after another. Each sees the value that the
//!    previous one left.
//! 2. The **parallel** stage asks all the others at once, about the final value: guards, trackers
//!    and plugins that add context. A guard that is also a transform is asked a second time here if
//!    a later transform has changed the value.
//!
//! So every guard judges the value that will run, and block outranks ask, which outranks allow
//! (promise P4). No deadline lies beyond the budget (promise P2), and a decider that gives no legal
//! answer follows its failure policy (promise P3).
//!
//! A block ends the asking, except of the deciders that are to see every event
//! ([`Subscription::after_block`]). Their answers cannot lift the block or change the value.
//!
//! # Driving a pipeline
//!
//! Call [`Pipeline::poll_question`] until it gives `None`, hand in one answer, and repeat until
//! [`Pipeline::is_done`]. Each question must be answered by its `latest`, if only with a failure.

use std::{
    mem,
    time::{Duration, Instant},
};

use bytes::Bytes;
use hookwire_proto::{
    CAUSE_POLICY, Cause, Failure,
    catalogue::Hook,
    context,
    v1::{Call, Decision, Reply, Step, Verdict},
    wire,
};
use smallvec::SmallVec;

use crate::subscription::Subscription;

/// These keep a step small, since every observer and the log get it.
const MAX_RULE_BYTES: usize = 100;
const MAX_SHADOW_RULES: usize = 32;

/// One call to make, about the pipeline's present [value](Pipeline::value).
#[derive(Clone, Debug)]
pub struct Question {
    /// The plugin to ask, as an index into the pipeline's subscriptions.
    pub decider: usize,
    /// What the plugin may answer.
    pub powers: Call,
    /// When the question was made.
    pub asked_at: Instant,
    /// When the answer is due.
    pub deadline: Instant,
    /// How far the deadline may be put off while the plugin starts.
    pub latest: Instant,
}

struct Decider<'a> {
    subscription: &'a Subscription,
    /// Whether the decider may replace the value, and so belongs to the sequential stage.
    is_sequential: bool,
    /// The version of the value that the decider last saw or made.
    judged_version: Option<u32>,
    /// The decider's reason, if its last answer was to ask a human.
    ask: Option<Reason>,
    /// The pieces of context that the decider has added.
    context: Vec<String>,
}

impl Decider<'_> {
    fn is_owed_the_event(&self) -> bool {
        self.subscription.after_block && self.judged_version.is_none()
    }
}

/// Why a plugin has blocked or asked.
struct Reason {
    message: String,
    rule: String,
}

/// How far the asking has got. `next` is the index from which to look for the next decider.
#[derive(Clone, Copy)]
enum Stage {
    Sequential { next: usize },
    Parallel { next: usize },
    AllAsked,
}

/// One decision in the making.
pub struct Pipeline<'a> {
    hook: &'a Hook,
    deciders: SmallVec<[Decider<'a>; 1]>,
    budget: Duration,
    /// When the budget is spent.
    end: Instant,
    max_answer_bytes: usize,
    stage: Stage,
    unanswered: usize,
    original_value: Option<Bytes>,
    /// How many times the value has changed.
    version: u32,
    decision: Decision,
}

impl<'a> Pipeline<'a> {
    /// Starts a decision.
    ///
    /// `subscriptions` are the deciders, in configured order. `value` is the JSON text of the
    /// hook's field. `max_answer_bytes` is how much the gateway can receive.
    pub fn new(
        hook: &'a Hook,
        subscriptions: impl Iterator<Item = &'a Subscription>,
        value: Option<Bytes>,
        now: Instant,
        budget: Duration,
        max_answer_bytes: usize,
    ) -> Self {
        let deciders = subscriptions.map(|subscription| Decider {
            subscription,
            is_sequential: subscription.roles.transform && hook.replaces_value(),
            judged_version: None,
            ask: None,
            context: Vec::new(),
        });
        Self {
            hook,
            deciders: deciders.collect(),
            budget,
            end: now + budget,
            max_answer_bytes,
            stage: Stage::Sequential { next: 0 },
            unanswered: 0,
            original_value: value,
            version: 0,
            decision: Decision::allow(),
        }
    }

    /// The value as the transforms have left it so far.
    pub fn value(&self) -> Option<&Bytes> {
        let transformed = self.decision.value.as_ref();
        transformed.or(self.original_value.as_ref())
    }

    /// Whether no further answer is needed. Nothing outranks a block, so the first block ends the
    /// pipeline, once everyone who must see the event has.
    pub fn is_done(&self) -> bool {
        if self.decision.is_block() {
            return !self.deciders.iter().any(Decider::is_owed_the_event);
        }
        matches!(self.stage, Stage::AllAsked) && self.unanswered == 0
    }

    /// Takes the next call that can be made now.
    pub fn poll_question(&mut self, now: Instant) -> Option<Question> {
        while !self.is_done() {
            let decider = self.next_decider()?;
            if self.decision.is_block() && !self.deciders[decider].is_owed_the_event() {
                continue;
            }
            let is_sequential_stage = matches!(self.stage, Stage::Sequential { .. });
            let latest = if is_sequential_stage {
                self.end - self.time_reserved_after(decider)
            } else {
                self.end
            };
            if latest <= now {
                self.fail(decider, &Cause::NoTime.into());
                // A guard that had no time may still get its turn in the parallel stage.
                if !self.must_see_final_value(decider) || !is_sequential_stage {
                    self.deciders[decider].judged_version = Some(self.version);
                }
                continue;
            }

            // In the parallel stage the value is final, and a transform can only add context.
            let subscription = self.deciders[decider].subscription;
            let may_transform = subscription.roles.transform
                && (is_sequential_stage || !self.hook.replaces_value());
            let deadline = latest.min(now + subscription.deadline);
            // A transform that is starting must leave the later ones their time too.
            let mut for_later_transforms = Duration::ZERO;
            for later in &self.deciders[decider + 1..] {
                if is_sequential_stage && later.is_sequential && !later.subscription.roles.veto {
                    for_later_transforms += later.subscription.deadline;
                }
            }
            let spare = (latest - deadline).saturating_sub(for_later_transforms);
            self.unanswered += 1;
            return Some(Question {
                decider,
                powers: self.hook.powers(subscription.roles.veto, may_transform),
                asked_at: now,
                deadline,
                latest: deadline + spare,
            });
        }
        None
    }

    /// Takes the answer to `question`. Returns the failure, if the answer counted as one.
    pub fn handle_answer(
        &mut self,
        question: &Question,
        answer: Result<Reply, Failure>,
        now: Instant,
    ) -> Option<Failure> {
        self.unanswered -= 1;
        let failure = answer.and_then(|reply| self.accept(question, reply)).err();
        if let Some(failure) = &failure {
            self.fail(question.decider, failure);
        }
        self.deciders[question.decider].judged_version = Some(self.version);

        // Either path has added a step. A duration of 0 would mean that no call was made.
        if let Some(step) = self.decision.steps.last_mut() {
            let micros = (now - question.asked_at).as_micros() as u64;
            step.duration_micros = micros.max(1);
        }
        failure
    }

    /// Returns the decision.
    pub fn finish(self) -> Decision {
        let mut decision = self.decision;
        // The transforms may have undone one another.
        if decision.value == self.original_value {
            decision.value = None;
        }

        let contexts = self.deciders.iter().flat_map(|decider| &decider.context);
        (decision.context, decision.context_pieces) = context::join(contexts);

        // The host asks once. The configured order picks the message, whichever came first.
        if !decision.is_block() {
            for decider in self.deciders {
                if let Some(reason) = decider.ask {
                    let plugin = decider.subscription.plugin();
                    give_verdict(&mut decision, Verdict::Ask, plugin, reason);
                    break;
                }
            }
        }
        decision
    }

    /// Picks the decider that can be asked now, and leaves `stage` at that decider's stage.
    fn next_decider(&mut self) -> Option<usize> {
        let count = self.deciders.len();
        if let Stage::Sequential { next } = self.stage {
            if self.unanswered > 0 {
                return None;
            }
            if let Some(index) = (next..count).find(|&index| self.deciders[index].is_sequential) {
                self.stage = Stage::Sequential { next: index + 1 };
                return Some(index);
            }
            self.stage = Stage::Parallel { next: 0 };
        }
        if let Stage::Parallel { next } = self.stage {
            if let Some(index) = (next..count).find(|&index| self.must_see_final_value(index)) {
                self.stage = Stage::Parallel { next: index + 1 };
                return Some(index);
            }
            self.stage = Stage::AllAsked;
        }
        None
    }

    fn must_see_final_value(&self, index: usize) -> bool {
        let decider = &self.deciders[index];
        let has_seen_it = decider.judged_version == Some(self.version);
        !decider.is_sequential || (decider.subscription.roles.veto && !has_seen_it)
    }

    /// Returns the time that the transform at `current` must leave for those who come after it.
    /// Without this reserve, a slow transform would make every guard fail.
    fn time_reserved_after(&self, current: usize) -> Duration {
        // The later sequential guards run one after another, so their deadlines add up.
        let mut sequential = Duration::ZERO;
        // The parallel stage takes as long as its slowest member.
        let mut parallel = Duration::ZERO;
        for (index, decider) in self.deciders.iter().enumerate() {
            let deadline = decider.subscription.deadline;
            let is_guard = decider.subscription.roles.veto;
            if !decider.is_sequential {
                parallel = parallel.max(deadline);
            } else if is_guard && index > current {
                sequential += deadline;
            } else if is_guard && index < current {
                // This guard is asked again if the value changes.
                parallel = parallel.max(deadline);
            }
        }

        // The caps keep part of the budget for the sequential stage, and within that part they keep
        // some for its guards.
        let cap = if self.deciders[current].subscription.roles.veto {
            self.budget / 2
        } else {
            self.budget * 2 / 3
        };
        (sequential + parallel).min(cap)
    }

    /// Applies a reply. If the reply is illegal or too large, nothing of it is applied.
    fn accept(&mut self, question: &Question, reply: Reply) -> Result<(), Failure> {
        let value = self.value().map(Bytes::as_ref);
        let verdict = reply.judge(self.hook, &question.powers, value)?;
        if self.answer_bytes_with(&reply) > self.max_answer_bytes {
            return Err(Cause::Oversize.with("its reply is more than the gateway can receive"));
        }

        let was_blocked = self.decision.is_block();
        let changed = !was_blocked && reply.value.is_some() && reply.value.as_ref() != self.value();
        // Of those who all see the event, the first in configured order gives the block's message.
        let precedes_blocker = self.deciders[question.decider + 1..]
            .iter()
            .any(|later| later.subscription.plugin() == self.decision.decided_by);
        if changed {
            self.version += 1;
            self.decision.value = reply.value;
        }

        let decider = &mut self.deciders[question.decider];
        let plugin = decider.subscription.plugin();
        let added = reply.context.unwrap_or_default();
        let pieces = context::split(&added, &reply.context_pieces);
        decider.context = pieces.into_iter().map(str::to_owned).collect();
        // A second answer replaces the first, which was about a value that will not run.
        decider.ask = None;
        let mut rule = String::new();
        if verdict != Verdict::Allow {
            rule = wire::cut(reply.rule, MAX_RULE_BYTES);
            let is_block = verdict == Verdict::Block;
            let default = if is_block {
                "Blocked"
            } else {
                "Approval requested"
            };
            let reason = Reason {
                message: message_or(reply.message, default, plugin),
                rule: rule.clone(),
            };
            if !is_block {
                decider.ask = Some(reason);
            } else if !was_blocked || precedes_blocker {
                give_verdict(&mut self.decision, verdict, plugin, reason);
            }
        }

        let mut shadow_rules = reply.shadow_rules;
        shadow_rules.truncate(MAX_SHADOW_RULES);
        for shadow in &mut shadow_rules {
            shadow.rule = wire::cut(mem::take(&mut shadow.rule), MAX_RULE_BYTES);
        }
        self.decision.steps.push(Step {
            plugin: plugin.to_owned(),
            verdict: verdict.into(),
            changed,
            rule,
            shadow_rules,
            ..Step::default()
        });
        Ok(())
    }

    /// Returns the size of the reply's value, plus that of its context and all earlier contexts.
    fn answer_bytes_with(&self, reply: &Reply) -> usize {
        let mut bytes = reply.value().len() + reply.context().len();
        for decider in &self.deciders {
            bytes += decider.context.iter().map(String::len).sum::<usize>();
        }
        bytes
    }

    /// Applies a decider's failure policy.
    fn fail(&mut self, decider: usize, failure: &Failure) {
        let subscription = self.deciders[decider].subscription;
        apply_failure_policy(&mut self.decision, self.hook, subscription, failure);
    }
}

/// Returns the decision for an event that cannot be put to its deciders at all. Each of them counts
/// as having failed, and follows its own policy.
pub fn fail_all<'a>(
    hook: &Hook,
    subscriptions: impl Iterator<Item = &'a Subscription>,
    failure: &Failure,
) -> Decision {
    let mut decision = Decision::allow();
    for subscription in subscriptions {
        apply_failure_policy(&mut decision, hook, subscription, failure);
    }
    decision
}

fn apply_failure_policy(
    decision: &mut Decision,
    hook: &Hook,
    subscription: &Subscription,
    failure: &Failure,
) {
    let fail_closed = subscription.interest.fail_closed;
    decision.fail(
        subscription.plugin(),
        failure,
        fail_closed,
        hook.withholds(),
    );
}

fn give_verdict(decision: &mut Decision, verdict: Verdict, plugin: &str, reason: Reason) {
    decision.set_verdict(verdict);
    decision.message = reason.message;
    decision.rule = reason.rule;
    decision.cause = CAUSE_POLICY.to_owned();
    decision.decided_by = plugin.to_owned();
}

/// Returns a plugin's message. A blank one is replaced, since a host may ignore a block without
/// one.
fn message_or(message: String, default: &str, plugin: &str) -> String {
    if message.trim().is_empty() {
        format!("{default} by plugin `{plugin}`.")
    } else {
        wire::cut(message, wire::MAX_MESSAGE_BYTES)
    }
}
