//! The catalogue: every hook's powers and fields, read from `catalogue.yaml`.
//!
//! The broker, the gateways and the SDK's test harness all read this one file, so they agree on
//! what a plugin may do on each hook.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use crate::v1::{Call, HookTraits};

/// The value of the `telemetry_schema_version` field in a payload. The value is fixed, since
/// plugins were released against it.
pub const PAYLOAD_SCHEMA: &str = "hermes.observer.v1";

/// A set of hooks, by name. The file's `types` and `records` are only for `scripts/generate`.
#[derive(Clone, Debug, Deserialize)]
pub struct Catalogue {
    /// Fields that hold no content, on whichever hook they appear.
    pub common_metadata: Vec<String>,
    /// Each hook, by its name.
    pub hooks: BTreeMap<String, Hook>,
}

impl Catalogue {
    /// The hooks that hookwire knows without any configuration.
    pub fn bundled() -> &'static Self {
        static BUNDLED: LazyLock<Catalogue> = LazyLock::new(|| {
            serde_yaml::from_str(include_str!("../catalogue.yaml"))
                .expect("the bundled catalogue is tested")
        });
        &BUNDLED
    }

    /// Whether a plugin can veto or transform on this hook.
    pub fn can_be_decided(&self, hook: &str) -> bool {
        self.hooks
            .get(hook)
            .is_some_and(|hook| !hook.veto.is_empty() || hook.transform.is_some())
    }
}

/// What plugins may do on one hook, and what its events hold.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Hook {
    /// What a guard may say besides allow. Empty if the hook has no guards.
    pub veto: Vec<Veto>,
    /// What a transform may do, if anything.
    pub transform: Option<Transform>,
    /// The payload field that is judged or transformed. Empty if there is none.
    pub field: String,
    /// Whether a guard that fails blocks the event, unless its subscription says otherwise.
    pub fail_closed: bool,
    /// Whether a plugin guards this hook only if its `role` there says `veto`. Such a guard blocks
    /// when it fails, unless its subscription says otherwise.
    pub explicit_veto: bool,
    /// Whether the hook's events name a tool.
    pub tool: bool,
    /// Whether a plugin must name this hook to get it. A subscription to `"*"` leaves it out.
    pub by_name: bool,
    /// The longest that a whole decision may take, by default.
    pub budget_ms: u32,
    /// Fields that hold no content.
    pub metadata: Vec<String>,
    /// The other known fields.
    pub content: Vec<String>,
}

impl Default for Hook {
    fn default() -> Self {
        Self {
            veto: Vec::new(),
            transform: None,
            field: String::new(),
            fail_closed: false,
            explicit_veto: false,
            tool: false,
            by_name: false,
            budget_ms: 5000,
            metadata: Vec::new(),
            content: Vec::new(),
        }
    }
}

/// A verdict with which a guard can stop an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Veto {
    /// Do not go on.
    Block,
    /// Go on only if a human agrees.
    Ask,
}

/// What a hook's transforms do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transform {
    /// Replace the field, which is a JSON object.
    Object,
    /// Replace the field, which is a JSON string.
    Text,
    /// Add context, and replace nothing.
    Context,
}

impl Hook {
    /// What a plugin may answer on this hook, given whether it has the veto and transform roles.
    pub fn powers(&self, veto: bool, transform: bool) -> Call {
        Call {
            may_block: veto && self.veto.contains(&Veto::Block),
            may_ask: veto && self.veto.contains(&Veto::Ask),
            may_transform: transform && self.replaces_value(),
            may_add_context: transform && self.transform == Some(Transform::Context),
            field: self.field.clone(),
            ..Call::default()
        }
    }

    /// Whether the hook's transforms replace `field`, and so must run one after another.
    pub fn replaces_value(&self) -> bool {
        matches!(self.transform, Some(Transform::Object | Transform::Text))
    }

    /// Whether a block replaces the hook's text with a placeholder, because the host offers no veto
    /// there.
    pub fn withholds(&self) -> bool {
        self.veto.is_empty() && self.transform == Some(Transform::Text)
    }

    /// The facts about this hook that a gateway needs.
    pub fn traits(&self) -> HookTraits {
        HookTraits {
            budget_ms: self.budget_ms,
            field: self.field.clone(),
            withholds: self.withholds(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalogue_has_the_first_hooks_the_middleware_and_the_newer_hooks() {
        let (first_hooks, middleware, newer_hooks) = (23, 2, 26);
        let count = Catalogue::bundled().hooks.len();
        assert_eq!(count, first_hooks + middleware + newer_hooks);
    }

    #[test]
    fn a_judged_field_is_content_and_no_field_is_both() {
        for (name, hook) in &Catalogue::bundled().hooks {
            assert!(
                hook.field.is_empty() || hook.content.contains(&hook.field),
                "{name}"
            );
            assert!(!hook.replaces_value() || !hook.field.is_empty(), "{name}");
            assert!(
                !hook
                    .metadata
                    .iter()
                    .any(|field| hook.content.contains(field)),
                "{name}"
            );
        }
    }
}
