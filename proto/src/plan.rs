//! Reads a plan: who wants an event, and which of its fields. A profile never falls back to another
//! profile's entry.

use std::ops::Range;

use wildmatch::WildMatch;

use crate::{
    event::Payload,
    json,
    v1::{Ends, FieldSelection, HookPlan, Interest, Plan, ProfilePlan},
};

impl Plan {
    /// Who wants `hook` in `profile`, if anyone does.
    pub fn hook(&self, profile: &str, hook: &str) -> Option<&HookPlan> {
        self.profile(profile)?.hooks.get(hook)
    }

    /// The entry that holds for `profile`, whether that is listed or not.
    pub fn profile(&self, profile: &str) -> Option<&ProfilePlan> {
        match self.profiles.get(profile) {
            Some(listed) => Some(listed),
            None if profile.is_empty() => self.no_profile.as_ref(),
            None => self.unlisted_profile.as_ref(),
        }
    }
}

impl Interest {
    /// Whether the plugin's filter covers `tool`. An event that names no tool matches every filter,
    /// so that the event cannot slip past a guard.
    pub fn covers(&self, tool: &str) -> bool {
        if self.tools.is_empty() || tool.is_empty() {
            return true;
        }
        self.tools.iter().any(|glob| {
            // Most filters are plain names, which need no pattern to be compiled.
            glob == tool || (glob.contains(['*', '?']) && WildMatch::new(glob).matches(tool))
        })
    }
}

impl Ends {
    /// The selection of a whole field.
    pub const WHOLE: Self = Self { first: 0, last: 0 };

    /// Whether nothing is left out.
    pub fn is_whole(self) -> bool {
        self == Self::WHOLE
    }

    /// The positions of the items that a list of this length loses, if it loses any.
    pub fn middle(self, length: usize) -> Option<Range<usize>> {
        let middle = self.first as usize..length.saturating_sub(self.last as usize);
        if self.is_whole() || middle.is_empty() {
            return None;
        }
        Some(middle)
    }

    /// The smallest ends that include both `self` and `other`.
    fn union(self, other: Self) -> Self {
        if self.is_whole() || other.is_whole() {
            return Self::WHOLE;
        }
        Self {
            first: self.first.max(other.first),
            last: self.last.max(other.last),
        }
    }
}

impl FieldSelection {
    /// The smallest selection that serves all of `selections`, where `None` is every field.
    pub fn union<'a>(selections: impl IntoIterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut union = Self::default();
        for selection in selections {
            // If one plugin wants every field, so does the union.
            let selection = selection?;
            for (name, &ends) in &selection.fields {
                let kept = union.fields.entry(name.clone()).or_insert(ends);
                *kept = kept.union(ends);
            }
        }
        Some(union)
    }

    /// The selected part of `payload`.
    pub fn apply(&self, payload: &Payload) -> Payload {
        let mut selected = Payload::new();
        for (name, &ends) in &self.fields {
            if let Some(text) = payload.get(name) {
                selected.insert(name.clone(), json::ends(text, ends));
            }
        }
        selected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(fields: &[(&str, u32)]) -> FieldSelection {
        FieldSelection {
            fields: fields
                .iter()
                .map(|&(name, last)| (name.to_owned(), Ends { first: 0, last }))
                .collect(),
        }
    }

    #[test]
    fn globs_match_the_whole_name() {
        let interest = Interest {
            tools: vec!["terminal".into(), "mcp_*".into()],
            ..Interest::default()
        };
        assert!(
            ["terminal", "mcp_", "mcp_a/b", ""]
                .iter()
                .all(|tool| interest.covers(tool))
        );
        assert!(
            !["terminal2", "my_mcp_a", "Terminal"]
                .iter()
                .any(|tool| interest.covers(tool))
        );
    }

    #[test]
    fn a_union_serves_the_greediest() {
        let (a, b) = (
            selection(&[("x", 2), ("y", 2)]),
            selection(&[("x", 5), ("y", 0), ("z", 1)]),
        );
        assert_eq!(FieldSelection::union([Some(&a), Some(&b)]), Some(b));
        assert_eq!(FieldSelection::union([Some(&a), None]), None);
    }
}
