//! Whom to ask about an event, in what order and by when, and what their answers come to. It does no I/O.
//!
//! First the *chain*: transforms, one after another. Then the *panel*, side by side on the final value: guards, context
//! adders and trackers. Call [`Pipeline::poll_question`] until it gives none, then hand in an answer, and so on until
//! [`Pipeline::is_done`]. Each question must be answered by its deadline, if only with a failure.

use std::time::Duration;

use bytes::Bytes;
use hookwire_proto::{
    CAUSE_POLICY, Cause, Failure,
    catalogue::Hook,
    v1::{Call, Decision, Reply, Step, Verdict},
    wire,
};
use tokio::time::Instant;

use crate::config::Subscription;

/// One call to make, about the pipeline's present [`value`](Pipeline::value).
#[derive(Debug)]
pub(crate) struct Question {
    /// An index into the pipeline's subscriptions.
    pub(crate) decider: usize,
    pub(crate) powers: Call,
    pub(crate) asked: Instant,
    pub(crate) deadline: Instant,
}

struct Decider<'a> {
    subscription: &'a Subscription,
    /// The version of the value that it saw or made last.
    judged: Option<u32>,
    ask: Option<String>,
    context: Option<String>,
}

#[derive(Clone, Copy)]
enum Stage {
    Chain { next: usize },
    Panel { next: usize },
    Asked,
}

pub(crate) struct Pipeline<'a> {
    hook: &'a Hook,
    deciders: Vec<Decider<'a>>,
    budget: Duration,
    end: Instant,
    /// How much the caller can receive.
    max_answer_bytes: usize,
    stage: Stage,
    unanswered: usize,
    original: Option<Bytes>,
    /// Counts the changes of the value.
    version: u32,
    decision: Decision,
}

impl<'a> Pipeline<'a> {
    /// `subscriptions` are those that match, in configured order. `value` is the text of the hook's field.
    pub(crate) fn new(
        hook: &'a Hook,
        subscriptions: impl Iterator<Item = &'a Subscription>,
        value: Option<Bytes>,
        now: Instant,
        budget: Duration,
        max_answer_bytes: usize,
    ) -> Self {
        let decider = |subscription| Decider {
            subscription,
            judged: None,
            ask: None,
            context: None,
        };
        Self {
            hook,
            deciders: subscriptions.map(decider).collect(),
            budget,
            end: now + budget,
            max_answer_bytes,
            stage: Stage::Chain { next: 0 },
            unanswered: 0,
            original: value,
            version: 0,
            decision: Decision::allow(),
        }
    }

    /// The value as the transforms have left it so far.
    pub(crate) fn value(&self) -> Option<&Bytes> {
        self.decision.value.as_ref().or(self.original.as_ref())
    }

    pub(crate) fn is_done(&self) -> bool {
        self.decision.is_block() || (matches!(self.stage, Stage::Asked) && self.unanswered == 0)
    }

    pub(crate) fn poll_question(&mut self, now: Instant) -> Option<Question> {
        while !self.decision.is_block() {
            let (decider, in_chain) = self.next_decider()?;
            let subscription = self.deciders[decider].subscription;
            let latest = if in_chain {
                self.end - self.reserve(decider)
            } else {
                self.end
            };
            if latest <= now {
                self.fail(decider, &Cause::NoTime.into());
                continue;
            }
            let roles = subscription.roles;
            let powers = self.hook.powers(
                roles.veto,
                roles.transform && (in_chain || !self.hook.replaces_value()),
            );
            self.unanswered += 1;
            return Some(Question {
                decider,
                powers,
                asked: now,
                deadline: latest.min(now + subscription.deadline),
            });
        }
        None
    }

    fn is_chained(&self, decider: usize) -> bool {
        self.deciders[decider].subscription.roles.transform && self.hook.replaces_value()
    }

    /// Who is to be asked now, and whether that is in the chain.
    fn next_decider(&mut self) -> Option<(usize, bool)> {
        let count = self.deciders.len();
        if let Stage::Chain { next } = self.stage {
            if self.unanswered > 0 {
                return None;
            }
            let found = (next..count).find(|&decider| self.is_chained(decider));
            self.stage = found.map_or(Stage::Panel { next: 0 }, |decider| Stage::Chain {
                next: decider + 1,
            });
            if let Some(decider) = found {
                return Some((decider, true));
            }
        }
        let Stage::Panel { next } = self.stage else {
            return None;
        };
        let found = (next..count).find(|&index| {
            let decider = &self.deciders[index];
            !self.is_chained(index)
                || (decider.subscription.roles.veto && decider.judged != Some(self.version))
        });
        self.stage = found.map_or(Stage::Asked, |decider| Stage::Panel { next: decider + 1 });
        found.map(|decider| (decider, false))
    }

    /// The time that this step of the chain must leave: for each guard later in the chain, and for the slowest of those
    /// who may sit on the panel. The caps keep some of the budget for the chain, and within it some for its guards.
    fn reserve(&self, step: usize) -> Duration {
        let (mut chain, mut panel) = (Duration::ZERO, Duration::ZERO);
        for (index, Decider { subscription, .. }) in self.deciders.iter().enumerate() {
            match (self.is_chained(index), subscription.roles.veto) {
                (true, true) if index > step => chain += subscription.deadline,
                (true, true) if index < step => panel = panel.max(subscription.deadline),
                (true, _) => {}
                (false, _) => panel = panel.max(subscription.deadline),
            }
        }
        let is_guard = self.deciders[step].subscription.roles.veto;
        (chain + panel).min(if is_guard {
            self.budget / 2
        } else {
            self.budget * 2 / 3
        })
    }

    /// Takes the answer to `question`, and gives the failure that it counted as, if any.
    pub(crate) fn handle_answer(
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
        self.deciders[question.decider].judged = Some(self.version);
        if let Some(step) = self.decision.steps.last_mut() {
            step.duration_micros = ((now - question.asked).as_micros() as u64).max(1);
        }
        failure
    }

    fn accept(&mut self, question: &Question, reply: Reply) -> Result<(), Failure> {
        let verdict = reply.judge(self.hook, &question.powers, self.value().map(Bytes::as_ref))?;
        let contexts = self
            .deciders
            .iter()
            .filter_map(|decider| decider.context.as_ref());
        let bytes = contexts
            .chain(&reply.context)
            .map(String::len)
            .sum::<usize>();
        if bytes + reply.value.as_ref().map_or(0, Bytes::len) > self.max_answer_bytes {
            return Err(Cause::Oversize.with("its reply is more than the gateway can receive"));
        }

        let changed = reply.value.is_some() && reply.value.as_ref() != self.value();
        if changed {
            self.version += 1;
            self.decision.value = reply.value;
        }
        let decider = &mut self.deciders[question.decider];
        let plugin = &decider.subscription.interest.plugin;
        let message = |default: &str| match reply.message.trim() {
            "" => format!("{default} by plugin `{plugin}`."),
            _ => wire::cut(reply.message.clone(), wire::MAX_MESSAGE_BYTES),
        };
        decider.ask = (verdict == Verdict::Ask).then(|| message("Approval requested"));
        if verdict == Verdict::Block {
            Self::give_verdict(&mut self.decision, verdict, plugin, message("Blocked"));
        }
        decider.context = reply.context.filter(|context| !context.is_empty());
        self.decision.steps.push(Step {
            plugin: plugin.clone(),
            verdict: verdict.into(),
            changed,
            ..Step::default()
        });
        Ok(())
    }

    fn fail(&mut self, decider: usize, failure: &Failure) {
        let interest = &self.deciders[decider].subscription.interest;
        self.decision.fail(
            &interest.plugin,
            failure,
            interest.fail_closed,
            self.hook.withholds(),
        );
    }

    fn give_verdict(decision: &mut Decision, verdict: Verdict, plugin: &str, message: String) {
        decision.set_verdict(verdict);
        decision.message = message;
        decision.cause = CAUSE_POLICY.to_owned();
        decision.decided_by = plugin.to_owned();
    }

    pub(crate) fn finish(self) -> Decision {
        let mut decision = self.decision;
        decision.value = decision
            .value
            .filter(|value| Some(value) != self.original.as_ref());
        let contexts: Vec<_> = self
            .deciders
            .iter()
            .filter_map(|decider| decider.context.as_deref())
            .collect();
        decision.context = (!contexts.is_empty()).then(|| contexts.join("\n\n"));
        let first_ask = self
            .deciders
            .into_iter()
            .find_map(|decider| Some((decider.subscription, decider.ask?)));
        if let Some((subscription, message)) = first_ask.filter(|_| !decision.is_block()) {
            Self::give_verdict(
                &mut decision,
                Verdict::Ask,
                &subscription.interest.plugin,
                message,
            );
        }
        decision
    }
}
