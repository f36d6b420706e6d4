//! The plugin's `config`: what is counted, for whom, and how much of it is allowed.

use std::time::Duration;

use hookwire_sdk::proto::names;
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    config::{ConfigMistake, parse},
    origin,
    prices::{self, PriceList},
    review::Review,
};

/// Costs are counted in whole billionths of a dollar, so that sums are exact.
pub(super) const UNITS_PER_DOLLAR: f64 = 1e9;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    pub(super) limits: Vec<Limit>,
    #[serde(default)]
    pub(super) prices: PriceList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limit {
    name: Option<String>,
    pub(super) count: Count,
    pub(super) per: Per,
    max: f64,
    #[serde(default, with = "humantime_serde")]
    pub(super) within: Option<Duration>,
    /// Globs for the tools that count. `None` stands for all.
    tools: Option<Vec<String>>,
    #[serde(default)]
    pub(super) then: Then,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Count {
    Calls,
    Repeats,
    Tokens,
    Cost,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Per {
    Turn,
    Session,
    Sender,
    Profile,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub(super) enum Then {
    Ask,
    #[default]
    Block,
}

impl Count {
    fn name(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Repeats => "repeats",
            Self::Tokens => "tokens",
            Self::Cost => "cost",
        }
    }

    pub(super) fn is_of_tools(self) -> bool {
        matches!(self, Self::Calls | Self::Repeats)
    }
}

impl Per {
    fn name(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Session => "session",
            Self::Sender => "sender",
            Self::Profile => "profile",
        }
    }
}

impl Config {
    pub(super) fn compile(config: &Value) -> Result<Self, Vec<ConfigMistake>> {
        let config: Self = parse(config)?;
        let mut mistakes = Vec::new();
        if config.limits.is_empty() {
            let message = "it has no limit; write `limits: [{count: calls, per: turn, max: 50}]`";
            mistakes.push(ConfigMistake::new("/limits", message));
        }
        for (index, limit) in config.limits.iter().enumerate() {
            if let Err((key, why)) = limit.check() {
                let message = format!("limit {}: {why}", index + 1);
                mistakes.push(ConfigMistake::new(
                    format!("/limits/{index}/{key}"),
                    message,
                ));
            }
        }
        mistakes.extend(config.prices.mistakes());
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        Ok(config)
    }

    /// Compiles a `config` for use, so that no call has to wait for the prices.
    pub(super) fn prepare(config: &Value) -> Result<Self, Vec<ConfigMistake>> {
        let config = Self::compile(config)?;
        if config.counts_cost() {
            prices::load();
        }
        Ok(config)
    }

    pub(super) fn counts_cost(&self) -> bool {
        self.limits.iter().any(|limit| limit.count == Count::Cost)
    }

    /// Asks only for the hooks that the limits need, since the host waits for each.
    pub(super) fn review(&self) -> Review {
        let mut review = Review::default();
        let has = |is_meant: fn(&Limit) -> bool| self.limits.iter().any(is_meant);
        if has(|limit| limit.count.is_of_tools()) {
            review.hooks.push("pre_tool_call: veto");
        }
        if has(|limit| !limit.count.is_of_tools()) {
            // Tracking, unlike observing, has counted one request before the next is judged.
            let hooks = [
                "llm_request: veto",
                "post_api_request: track",
                "post_auxiliary_call: track",
            ];
            review.hooks.extend(hooks);
            review.fields.extend(["usage", "model", "response_model"]);
        }
        if has(|limit| limit.per == Per::Sender) {
            review.hooks.push("pre_llm_call: track");
            review.fields.extend(origin::FIELDS);
        }
        if self.counts_cost() {
            review.fields.extend(["provider", "base_url"]);
        }
        review
    }
}

impl Limit {
    /// An error has the key that is wrong, and why.
    fn check(&self) -> Result<(), (&'static str, String)> {
        let wrong = |key, why: &str| Err((key, why.to_owned()));
        if self.max < 0.0 || (self.count != Count::Cost && self.max.fract() != 0.0) {
            return wrong(
                "max",
                "`max` must be 0 or more, and whole unless it is a cost",
            );
        }
        if self.within.is_some_and(|within| within.as_millis() == 0) {
            return wrong(
                "within",
                "`within` must be longer than 0; remove it to count for good",
            );
        }
        if self
            .name
            .as_ref()
            .is_some_and(|name| !names::is_valid(name))
        {
            return wrong("name", &format!("in its `name`, {}", names::RULE));
        }
        match &self.tools {
            Some(_) if !self.count.is_of_tools() => wrong(
                "tools",
                "only `calls` and `repeats` are counted by tool; remove `tools`",
            ),
            Some(globs) if globs.is_empty() || !globs.iter().all(|glob| names::is_glob(glob)) => {
                wrong(
                    "tools",
                    r#"`tools` is a list of globs, as in `[terminal, "mcp_*"]`"#,
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn name(&self) -> String {
        let default = || format!("{}-per-{}", self.count.name(), self.per.name());
        self.name.clone().unwrap_or_else(default)
    }

    pub(super) fn covers(&self, tool: &str) -> bool {
        let matches = |glob: &String| WildMatch::new(glob).matches(tool);
        let globs = self.tools.as_ref();
        self.count.is_of_tools() && globs.is_none_or(|globs| globs.iter().any(matches))
    }

    /// The `max`, in the units that are counted.
    pub(super) fn allowed(&self) -> i64 {
        match self.count {
            Count::Cost => (self.max * UNITS_PER_DOLLAR).round() as i64,
            _ => self.max as i64,
        }
    }

    /// Names what the limit counts. This is stored, and leaves out `max`, `then` and the limit's
    /// place in the list, so that changing those keeps the count.
    pub(super) fn counter(&self) -> String {
        let mut tools = self.tools.clone().unwrap_or_default();
        tools.sort();
        let millis = self.within.unwrap_or_default().as_millis();
        let (count, per) = (self.count.name(), self.per.name());
        format!("{count} {per} {millis} {}", tools.join(","))
    }

    /// The message has no running total, because a host remembers a human's answer by its question.
    pub(super) fn message(&self) -> String {
        let (max, per) = (self.max, self.per.name());
        let what = match (self.count, &self.tools) {
            (Count::Calls, Some(tools)) => format!("{max} calls of {}", tools.join(", ")),
            (Count::Calls, None) => format!("{max} tool calls"),
            (Count::Repeats, _) => format!("{max} calls of one tool with the same arguments"),
            (Count::Tokens, _) => format!("{max} tokens"),
            (Count::Cost, _) => format!("${max} in model costs"),
        };
        let within = match self.within {
            // A day is usually written in hours.
            Some(within) if within == Duration::from_secs(86_400) => " within 24h".to_owned(),
            Some(within) => format!(" within {}", humantime::format_duration(within)),
            None => String::new(),
        };
        let advice = match (self.then, self.count) {
            (Then::Ask, _) => "Go on anyway?",
            (_, Count::Repeats) => "Repeating the call will not help, so try another way.",
            (_, Count::Calls) => "Stop, and tell the user what is left to do.",
            _ if self.within.is_some() => "Try again later, or ask the operator to raise it.",
            _ => "Ask the operator to raise it.",
        };
        format!("This {per} has reached its limit of {what}{within}. {advice}")
    }
}
