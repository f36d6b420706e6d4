//! Applies the limits to one event: a tool call, a model request, or a report of a model's usage.

use std::time::{Duration, SystemTime};

use hookwire_sdk::{Answer, Event, Result};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    config::{Config, Count, Limit, Per, Then, UNITS_PER_DOLLAR},
    counts::{Key, Lifetime, Update},
};
use crate::{
    numbers::{self, Huge},
    origin::text_field,
    prices::Request,
    usage::Usage,
};

/// How long the count of a turn, a session or a repeated call is kept after its last use.
const KEPT_WHEN_IDLE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// One event, and the counts that it is measured against.
pub(super) struct Meter<'a> {
    pub(super) config: &'a Config,
    pub(super) event: &'a Event,
    pub(super) sender: &'a str,
    pub(super) counts: &'a Update<'a>,
}

impl Meter<'_> {
    /// Judges a tool call, and counts it unless it is blocked.
    pub(super) fn tool_call(&self) -> Result<Answer> {
        let limits = self.config.limits.iter();
        let limits: Vec<&Limit> = limits.filter(|it| it.covers(&self.event.tool)).collect();
        let reached = self.strictest_reached(&limits)?;
        if reached.is_none_or(|limit| limit.then == Then::Ask) {
            self.add(limits.into_iter().map(|limit| (limit, 1)))?;
        }
        Ok(answer(reached))
    }

    pub(super) fn model_request(&self) -> Result<Answer> {
        let limits = self.config.limits.iter();
        let limits: Vec<&Limit> = limits.filter(|it| !it.count.is_of_tools()).collect();
        Ok(answer(self.strictest_reached(&limits)?))
    }

    /// Counts what a model request has used. Returns the model's name if a limit needs its price,
    /// and it has none.
    pub(super) fn model_usage(&self) -> Result<Option<String>> {
        let Some(mut usage) = self.event.field::<Map<String, Value>>("usage")? else {
            return Ok(None);
        };
        usage.retain(|_, count| !count.is_null());
        let usage: Usage = serde_json::from_value(usage.into())?;
        let tokens = usage.all_input() + u64::from(usage.output_tokens);
        let model = text_field(self.event, "model");
        let cost = self.cost(&model, usage);

        let mut amounts = Vec::new();
        let mut lacks_price = false;
        for limit in &self.config.limits {
            match (limit.count, cost) {
                (Count::Tokens, _) => amounts.push((limit, tokens.cast_signed())),
                (Count::Cost, Some(cost)) => amounts.push((limit, cost)),
                (Count::Cost, None) => lacks_price = tokens > 0,
                (Count::Calls | Count::Repeats, _) => {}
            }
        }
        self.add(amounts)?;
        Ok(lacks_price.then_some(model))
    }

    /// Returns `None` if the model has no price, or if no limit needs one.
    fn cost(&self, model: &str, usage: Usage) -> Option<i64> {
        if !self.config.counts_cost() {
            return None;
        }
        let cost = self.config.prices.cost(Request {
            provider: &text_field(self.event, "provider"),
            base_url: &text_field(self.event, "base_url"),
            model,
            response_model: &text_field(self.event, "response_model"),
            usage,
            time: SystemTime::now(),
        })?;
        Some((cost.total() * UNITS_PER_DOLLAR).round() as i64)
    }

    fn strictest_reached<'l>(&self, limits: &[&'l Limit]) -> Result<Option<&'l Limit>> {
        let mut strictest: Option<&Limit> = None;
        for &limit in limits {
            let is_stricter = strictest.is_none_or(|other| limit.then > other.then);
            if is_stricter && self.counts.used(&self.key(limit)?)? >= limit.allowed() {
                strictest = Some(limit);
            }
        }
        Ok(strictest)
    }

    fn add<'l>(&self, amounts: impl IntoIterator<Item = (&'l Limit, i64)>) -> Result<()> {
        // Two limits that differ only in `max` and `then` share one count.
        let mut done = Vec::new();
        for (limit, amount) in amounts {
            let key = self.key(limit)?;
            if !done.contains(&key) {
                self.counts.add(&key, amount)?;
                done.push(key);
            }
        }
        Ok(())
    }

    fn key(&self, limit: &Limit) -> Result<Key> {
        let event = self.event;
        let mut subject: Vec<Value> = match limit.per {
            Per::Turn => vec![
                event.session_id.as_str().into(),
                event.turn_id.as_str().into(),
            ],
            Per::Session => vec![event.session_id.as_str().into()],
            Per::Sender => vec![self.sender.into()],
            Per::Profile => Vec::new(),
        };
        if limit.count == Count::Repeats {
            let args = numbers::field(event, "args", Huge::Quoted)?;
            let mut args: Value = args.unwrap_or_default();
            args.sort_all_objects();
            subject.extend([event.tool.as_str().into(), args]);
        }

        let has_few_subjects =
            matches!(limit.per, Per::Sender | Per::Profile) && limit.count != Count::Repeats;
        Ok(Key {
            counter: limit.counter(),
            subject: Sha256::digest(Value::from(subject).to_string()).into(),
            lifetime: match limit.within {
                Some(window) => Lifetime::Window(window),
                None if has_few_subjects => Lifetime::Idle(Duration::MAX),
                None => Lifetime::Idle(KEPT_WHEN_IDLE),
            },
        })
    }
}

fn answer(reached: Option<&Limit>) -> Answer {
    let Some(limit) = reached else {
        return Answer::allow();
    };
    let answer = match limit.then {
        Then::Ask => Answer::ask(limit.message()),
        Then::Block => Answer::block(limit.message()),
    };
    answer.with_rule(limit.name())
}
