//! The failure policy: what a failed call does to a decision.
//!
//! There is one policy. The broker applies it when a plugin fails, and a gateway applies it when
//! the broker fails, so a user sees the same verdict and wording in both cases.

use crate::{
    failure::{Cause, Failure},
    json,
    v1::{Decision, ShadowRule, Step, Verdict},
};

/// The value of [`Decision::cause`] when a plugin chose the verdict.
pub const CAUSE_POLICY: &str = "policy";
/// The value of [`Decision::cause`] when the failure policy chose the verdict.
pub const CAUSE_FAILURE: &str = "failure";

impl Decision {
    /// A decision to go on, with nothing changed.
    pub fn allow() -> Self {
        Self {
            verdict: Verdict::Allow.into(),
            ..Self::default()
        }
    }

    /// Whether the host must not go on.
    pub fn is_block(&self) -> bool {
        self.verdict() == Verdict::Block
    }

    /// Whether any plugin or rule had a part in this decision.
    pub fn is_decided(&self) -> bool {
        self.is_block() || !self.steps.is_empty()
    }

    /// The steps that failed in the gateway, where the broker could not see them fail.
    pub fn gateway_failures(&self) -> impl Iterator<Item = &Step> {
        let codes = Cause::OF_GATEWAY.map(Cause::code);
        self.steps
            .iter()
            .filter(move |step| codes.contains(&step.failure.as_str()))
    }

    /// Lists what the rules that are only being tried would have said, as in `NAME:block`.
    pub fn describe_shadow_rules(&self) -> Vec<String> {
        let rules = self.steps.iter().flat_map(|step| &step.shadow_rules);
        let describe = |shadow: &ShadowRule| format!("{}:{}", shadow.rule, shadow.outcome());
        rules.map(describe).collect()
    }

    /// Records that `plugin` failed, and blocks if the plugin fails closed. An earlier block keeps
    /// its message. For `withholds`, see [`refuse`](Self::refuse).
    pub fn fail(&mut self, plugin: &str, failure: &Failure, fail_closed: bool, withholds: bool) {
        self.steps.push(Step {
            plugin: plugin.to_owned(),
            failure: failure.cause.code().to_owned(),
            ..Step::default()
        });
        if !fail_closed || self.is_block() {
            return;
        }

        // A failed redactor's details may quote the very text that is being withheld.
        let what_happened = if withholds {
            failure.cause.description().to_owned()
        } else {
            failure.to_string()
        };
        let remedy = failure.cause.remedy();
        let reason = format!("plugin `{plugin}` failed: {what_happened}. {remedy}");
        self.refuse(&reason, withholds);
        plugin.clone_into(&mut self.decided_by);
    }

    /// Blocks by the failure policy. `reason` completes "Blocked by hookwire because".
    ///
    /// On a hook that [`withholds`](crate::catalogue::Hook::withholds), the host cannot block, so
    /// the message also replaces the hook's text.
    pub fn refuse(&mut self, reason: &str, withholds: bool) {
        self.set_verdict(Verdict::Block);
        self.rule.clear();
        CAUSE_FAILURE.clone_into(&mut self.cause);
        if withholds {
            self.message = format!("Withheld by hookwire because {reason}");
            self.value = Some(json::string(&format!("[{}]", self.message)));
        } else {
            self.message = format!("Blocked by hookwire because {reason}");
        }
    }
}

impl ShadowRule {
    /// Returns the name of the rule's verdict, or "failed".
    pub fn outcome(&self) -> &'static str {
        self.verdict().name().unwrap_or("failed")
    }
}

impl Verdict {
    /// The verdict that has this [`name`](Self::name), in upper or lower case.
    pub fn named(name: &str) -> Option<Self> {
        Self::from_str_name(&format!("VERDICT_{}", name.to_uppercase()))
    }

    /// Returns "allow", "ask" or "block", or `None` if the verdict is unspecified.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Unspecified => None,
            Self::Allow => Some("allow"),
            Self::Ask => Some("ask"),
            Self::Block => Some("block"),
        }
    }
}
