//! The steps that `cases/gateway.yaml` may use, and the protocol messages that they stand for.
//!
//! In a step that checks something, a key that the case leaves out is not checked.

use std::collections::BTreeMap;

use hookwire_proto::{
    CAUSE_POLICY,
    catalogue::Catalogue,
    v1::{self, Ends, FieldSelection, HookPlan, Plan, ProfilePlan, Verdict, decide_response},
};
use serde::Deserialize;
use serde_json::Value;

use crate::report::Mismatch;

/// The only profile of the plan.
pub(super) const PROFILE: &str = "conformance";
/// This budget is far beyond the kit's patience, so that a client which ignores a short one fails.
const DEFAULT_BUDGET_MS: u32 = 60_000;
/// A number that no verdict has, as a later version of the protocol might send.
const UNKNOWN_VERDICT: i32 = 99;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Step {
    /// Starts a broker whose plan has these hooks.
    Serve(BTreeMap<String, PlannedHook>),
    /// Stops the broker abruptly.
    Stop,
    /// Starts the program, in place of any that runs. The step waits until the program is ready
    /// and, if a broker runs, has applied the plan.
    Start,
    /// Tells the program to fire a hook.
    Fire { hook: String, payload: Value },
    /// Waits for a call.
    Asked(ExpectedCall),
    /// Checks that no call has arrived.
    NotAsked,
    /// Waits for the program to print a verdict that has these keys and values.
    Verdict(BTreeMap<String, Value>),
    /// Waits for a published event.
    Published(ExpectedEvent),
    /// Closes the program's standard input, which tells it to finish.
    EndInput,
    /// Waits for a `Goodbye`.
    Goodbye,
    /// Waits for the program to exit with code 0.
    Exit,
}

/// What the plan says about one hook.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlannedHook {
    budget_ms: Option<u32>,
    decider: Option<Interest>,
    observer: Option<Interest>,
}

/// What one plugin of the plan wants of a hook.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Interest {
    tools: Vec<String>,
    fields: Option<Vec<String>>,
    fail_closed: bool,
}

/// A call to wait for, what it must hold, and how it is answered, if at all.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ExpectedCall {
    fields: Option<Vec<String>>,
    quotes_plan: Option<bool>,
    most_time_left_ms: Option<u32>,
    /// Whether the broker answers that the client's plan is out of date.
    stale: bool,
    answer: Option<Answer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    verdict: String,
    value: Option<Value>,
}

/// An event to wait for, and what it must hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExpectedEvent {
    pub(super) sequence: u64,
    payload: Option<Value>,
    verdict: Option<String>,
    /// Whether the broker withholds its acknowledgement, so that the client must send it again.
    #[serde(default)]
    pub(super) unacknowledged: bool,
}

impl ExpectedCall {
    pub(super) fn check(&self, request: v1::DecideRequest) -> Result<(), Mismatch> {
        let event = request.event.unwrap_or_default();
        let fields: Vec<String> = event.payload.into_keys().collect();
        Mismatch::check_if_given("the fields", self.fields.as_ref(), &fields)?;

        let quotes_plan = !request.plan_id.is_empty();
        Mismatch::check_if_given("whether it quotes the plan:", self.quotes_plan, quotes_plan)?;

        if let Some(most) = self.most_time_left_ms
            && !(1..=most).contains(&request.time_left_ms)
        {
            let wanted = format!("a time_left_ms from 1 to {most}");
            return Err(Mismatch::new(wanted, request.time_left_ms));
        }
        Ok(())
    }

    /// The broker's answer, or `None` if the case leaves the call unanswered.
    pub(super) fn answer(&self) -> Option<decide_response::Answer> {
        if self.stale {
            return Some(decide_response::Answer::StalePlan(v1::StalePlan {
                current_plan_id: "newer".to_owned(),
            }));
        }
        let decision = self.answer.as_ref()?.decision();
        Some(decide_response::Answer::Decision(decision))
    }
}

impl Answer {
    fn decision(&self) -> v1::Decision {
        let verdict = Verdict::named(&self.verdict).map_or(UNKNOWN_VERDICT, i32::from);
        let step = v1::Step {
            plugin: "guard".to_owned(),
            verdict,
            changed: self.value.is_some(),
            ..Default::default()
        };
        let mut decision = v1::Decision {
            verdict,
            value: self.value.as_ref().map(|value| value.to_string().into()),
            steps: vec![step],
            ..Default::default()
        };

        if decision.verdict() != Verdict::Allow {
            decision.message = "No.".to_owned();
            decision.cause = CAUSE_POLICY.to_owned();
            decision.decided_by = "guard".to_owned();
        }
        decision
    }
}

impl ExpectedEvent {
    /// Checks the event's payload and decision.
    pub(super) fn check_content(&self, event: v1::Event) -> Result<(), Mismatch> {
        let mut payload = serde_json::Map::new();
        for (name, text) in event.payload {
            payload.insert(name, serde_json::from_slice(&text).unwrap_or_default());
        }
        let wanted = self.payload.as_ref().map(Value::to_string);
        Mismatch::check_if_given("the payload", wanted, Value::Object(payload).to_string())?;

        if let Some(wanted) = self.verdict.as_deref() {
            let verdict = event
                .decision
                .and_then(|decision| decision.verdict().name());
            Mismatch::check("the decision", Some(wanted), verdict)?;
        }
        Ok(())
    }
}

/// Makes the plan for a [`Step::Serve`].
pub(super) fn plan(hooks: &BTreeMap<String, PlannedHook>) -> Plan {
    let mut plan = Plan {
        id: "first".to_owned(),
        ..Plan::default()
    };

    for (name, hook) in &Catalogue::bundled().hooks {
        let budget_ms = hooks.get(name).and_then(|planned| planned.budget_ms);
        let traits = v1::HookTraits {
            budget_ms: budget_ms.unwrap_or(DEFAULT_BUDGET_MS),
            ..hook.traits()
        };
        plan.hooks.insert(name.clone(), traits);
    }

    let mut profile = ProfilePlan::default();
    for (name, planned) in hooks {
        profile.hooks.insert(name.clone(), planned.to_hook_plan());
    }
    plan.profiles.insert(PROFILE.to_owned(), profile);
    plan
}

impl PlannedHook {
    fn to_hook_plan(&self) -> HookPlan {
        let mut plan = HookPlan::default();
        if let Some(decider) = &self.decider {
            plan.deciders.push(decider.of_plugin("guard"));
        }
        if let Some(observer) = &self.observer {
            plan.observers.push(observer.of_plugin("audit"));
        }
        plan
    }
}

impl Interest {
    fn of_plugin(&self, plugin: &str) -> v1::Interest {
        let fields = self.fields.as_ref().map(|names| FieldSelection {
            fields: names
                .iter()
                .map(|name| (name.clone(), Ends::WHOLE))
                .collect(),
        });
        v1::Interest {
            plugin: plugin.to_owned(),
            tools: self.tools.clone(),
            fields,
            fail_closed: self.fail_closed,
            originals: false,
        }
    }
}
