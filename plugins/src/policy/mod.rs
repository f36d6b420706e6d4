//! The `policy` builtin: a guard whose rules are CEL expressions and JSON Schemas.
//!
//! Every rule counts, whatever their order. A block outranks a rule that cannot be evaluated, and
//! such a rule outranks an ask.
//!
//! | Files | Job |
//! |---|---|
//! | `config.rs`, `presets.rs`, `rule.rs` | from the `config` to a list of rules |
//! | `expression.rs`, `inspect.rs`, `lint.rs`, `cheap_copy.rs` | check an expression before any call |
//! | `condition.rs`, `prefilter.rs` | evaluate a `when` |
//! | `syntax.rs` | reads the nodes of an expression, for both of those |
//! | `language.rs`, `variables.rs`, `call.rs` | CEL's functions and variables |
//! | `filter.rs`, `rehearsal.rs` | the same language for `webhook`, and for trying rules |
//!
//! The facts about a tool call come from [`crate::facts`].

mod call;
mod cheap_copy;
mod condition;
mod config;
mod expression;
mod filter;
mod inspect;
mod language;
mod lint;
mod prefilter;
mod presets;
mod rehearsal;
mod rule;
mod syntax;
mod variables;

use std::{env, sync::Arc, time::Duration};

use cel::Deadline;
use hookwire_sdk::{Answer, Event, Plugin, Result, proto::v1::Verdict};
use serde_json::{Value, json};

pub(crate) use self::filter::Filter;
use self::{
    call::{Call, Surroundings, Unevaluable},
    config::{PlacedRule, Policy},
};
pub use self::{
    presets::{PRESETS, Preset},
    rehearsal::Rehearsal,
};
use crate::{
    by_profile::ByProfile, config::ConfigMistake, facts::Environment, origin::TURN_START,
    review::Review,
};

pub(crate) const DEFAULTS: &str = "{fields: [args], hooks: {pre_tool_call: veto}}";

/// The rule that is named when a call is blocked because its facts cannot be found.
const UNREADABLE_RULE: &str = "unreadable-call";

pub(crate) fn review(config: &Value) -> Result<Review, Vec<ConfigMistake>> {
    Ok(Policy::compile(config)?.review())
}

pub(crate) fn plugin() -> Plugin {
    plugin_in(launched_environment())
}

/// The broker says in two variables where its own settings are, and the host's.
fn launched_environment() -> Environment {
    let given = |name| env::var(name).unwrap_or_default();
    environment_with(&given("HOOKWIRE_HOME"), &given("HOOKWIRE_HOST_HOME"))
}

fn environment_with(hookwire_home: &str, host_home: &str) -> Environment {
    let mut environment = Environment::inherited();
    environment.set("HOOKWIRE_HOME", hookwire_home);
    environment.set("HERMES_HOME", host_home);
    environment
}

fn plugin_in(environment: Environment) -> Plugin {
    let surroundings = Arc::new(Surroundings::new(environment));
    let policies = ByProfile::new(Policy::compile);
    policies.plugin().decide("*", move |event| {
        let policy = policies.get(event.settings());
        let is_shared = policies.is_shared();
        let surroundings = Arc::clone(&surroundings);
        async move {
            if event.hook == TURN_START {
                surroundings.origins.remember(&event);
                return Ok(Answer::allow());
            }
            // Another thread takes longer to reach than most rules take, so a call goes there
            // only if it could hold up another profile.
            if is_shared {
                let judge = move |policy: &Policy| policy.judge(&event, &surroundings);
                return policy?.run(judge).await?;
            }
            policy?.compiled.judge(&event, &surroundings)
        }
    })
}

impl Policy {
    fn judge(&self, event: &Event, surroundings: &Surroundings) -> Result<Answer> {
        let Some(powers) = event.call().filter(|call| call.may_block) else {
            return Err(
                "it can only guard; give it `role: veto` on this hook, or remove the hook".into(),
            );
        };
        // The shadows have a deadline of their own, so that none can make the call time out.
        let time_left = Duration::from_millis(powers.time_left_ms.into());
        let (deadline, shadows_deadline) =
            (Deadline::after(time_left), Deadline::after(time_left / 4));

        let mut call = Call::new(event, self.language.new_scope(), surroundings)?;
        let rules = self
            .rules
            .iter()
            .filter(|placed| placed.rule.applies_on(&event.hook));

        call.scope.set_interrupt(&deadline);
        let enforced = rules.clone().filter(|placed| !placed.rule.is_shadow);
        let mut answer = enforce(enforced, &mut call)?;
        if answer.verdict() == Verdict::Ask && !powers.may_ask {
            // Nobody can be asked on this hook (promise P4).
            answer = Answer::block(answer.message()).with_rule(answer.rule());
        }

        call.scope.set_interrupt(&shadows_deadline);
        for PlacedRule { rule, .. } in rules.filter(|placed| placed.rule.is_shadow) {
            match rule.objects_to(&mut call) {
                Ok(false) => {}
                Ok(true) => answer = answer.with_shadow_rule(&rule.name, rule.verdict),
                Err(why) => {
                    answer = answer.with_shadow_rule(&rule.name, Verdict::Unspecified);
                    if powers.explain {
                        let name = format!("failure of {}", rule.name);
                        answer = answer.with_fact(name, &json!(why.to_string()));
                    }
                }
            }
        }

        if powers.explain {
            for (name, value) in call.facts() {
                answer = answer.with_fact(name, &value);
            }
        }
        Ok(answer)
    }
}

fn enforce<'a>(rules: impl Iterator<Item = &'a PlacedRule>, call: &mut Call) -> Result<Answer> {
    // Only a block ends the loop, since a later rule may outrank anything else.
    let mut first_failure = None;
    let mut first_ask = None;
    for PlacedRule { rule, label, .. } in rules {
        match rule.objects_to(call) {
            Ok(false) => {}
            Ok(true) if rule.verdict == Verdict::Block => {
                return Ok(Answer::block(rule.message(call)).with_rule(&rule.name));
            }
            Ok(true) => drop(first_ask.get_or_insert(rule)),
            Err(Unevaluable::Call(why)) => {
                return Ok(Answer::block(why.to_string()).with_rule(UNREADABLE_RULE));
            }
            Err(Unevaluable::Rule(why)) => {
                first_failure.get_or_insert(format!("{label} cannot be evaluated: {why}"));
            }
        }
    }

    match (first_failure, first_ask) {
        (Some(failure), _) => Err(failure.into()),
        (None, Some(rule)) => Ok(Answer::ask(rule.message(call)).with_rule(&rule.name)),
        (None, None) => Ok(Answer::allow()),
    }
}

#[cfg(test)]
mod tests;
