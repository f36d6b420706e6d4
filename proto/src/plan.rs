//! Reading a plan: who wants an event, and which of its fields.

use std::ops::Range;

use wildmatch::WildMatch;

use crate::{
    Payload, json,
    v1::{Ends, FieldSelection, HookPlan, Interest, Plan},
};

impl Plan {
    /// Who wants `hook` in `profile`, if anyone does.
    pub fn hook(&self, profile: &str, hook: &str) -> Option<&HookPlan> {
        let other = if profile.is_empty() {
            &self.no_profile
        } else {
            &self.unlisted_profile
        };
        self.profiles
            .get(profile)
            .or(other.as_ref())?
            .hooks
            .get(hook)
    }
}

impl Interest {
    /// Whether it covers `tool`. An event that names no tool matches every filter, so that it cannot slip past a guard.
    pub fn covers(&self, tool: &str) -> bool {
        let matches = |glob: &String| {
            glob == tool || (glob.contains(['*', '?']) && WildMatch::new(glob).matches(tool))
        };
        self.tools.is_empty() || tool.is_empty() || self.tools.iter().any(matches)
    }
}

impl Ends {
    /// All of a field.
    pub const WHOLE: Self = Self { first: 0, last: 0 };

    /// Whether nothing is left out.
    pub fn is_whole(self) -> bool {
        self == Self::WHOLE
    }

    /// The items that a list of this length loses, if it loses any.
    pub fn middle(self, length: usize) -> Option<Range<usize>> {
        Some(self.first as usize..length.saturating_sub(self.last as usize))
            .filter(|it| !self.is_whole() && !it.is_empty())
    }
}

impl FieldSelection {
    /// The smallest selection that serves all of `selections`, where `None` is every field.
    pub fn union<'a>(selections: impl IntoIterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut union = Self::default();
        for selection in selections {
            for (name, &ends) in &selection?.fields {
                let kept = union.fields.entry(name.clone()).or_insert(ends);
                let both = Ends {
                    first: kept.first.max(ends.first),
                    last: kept.last.max(ends.last),
                };
                *kept = if kept.is_whole() || ends.is_whole() {
                    Ends::WHOLE
                } else {
                    both
                };
            }
        }
        Some(union)
    }

    /// The selected part of `payload`.
    pub fn apply(&self, payload: &Payload) -> Payload {
        let select = |(name, &ends): (&String, &Ends)| {
            Some((name.clone(), json::ends(payload.get(name)?, ends)))
        };
        self.fields.iter().filter_map(select).collect()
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
