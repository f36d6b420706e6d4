//! The configurations of a run, and the changes that a reload makes to them.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    history::Exposure,
    roles::{AUDIT, BUDGET, CALM, GUARD, MOVING, NOISY, REWRITE, STEADY, TIME_LIMIT, UNRESPONSIVE},
};

pub(super) const DRAIN_MILLIS: u64 = 1000;
pub(super) const TOKENS: [&str; 2] = [
    "the-first-token-of-the-observer",
    "the-other-token-of-the-observer",
];

#[derive(Clone)]
pub(super) struct Config {
    /// What stays the same throughout a run.
    pub(super) traits: Traits,
    is_guard_shared: bool,
    guards_moving: bool,
    rewrites: bool,
    audit_place: Place,
    is_audit_durable: bool,
    audit_in_moving: Role,
    /// A change of this number changes the settings of the noisy profile's plugins.
    revision: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// How many replicas dial in with each token.
    pub(super) replicas: usize,
    pub(super) changes_roles: bool,
    is_steady_shared: bool,
    has_small_queues: bool,
    asks_for_retries: bool,
    pub(super) dies_of_poison: bool,
    is_slow: bool,
}

/// Where the observer `audit` runs.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    ProcessPerProfile,
    SharedProcess,
    /// The noisy profile has the first token, and the moving one has this token.
    DialsIn(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Observer,
    Guard,
    Absent,
}

impl Config {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let traits = Traits {
            replicas: [0, 0, 1, 2][rng.usize(..4)],
            changes_roles: rng.u8(..4) == 0,
            is_steady_shared: rng.u8(..5) > 0,
            has_small_queues: rng.u8(..3) == 0,
            asks_for_retries: rng.u8(..3) == 0,
            dies_of_poison: rng.u8(..5) == 0,
            is_slow: rng.u8(..3) == 0,
        };
        Self {
            traits,
            is_guard_shared: rng.bool(),
            guards_moving: rng.u8(..4) == 0,
            rewrites: rng.u8(..4) == 0,
            audit_place: traits.random_place(rng),
            is_audit_durable: rng.bool(),
            audit_in_moving: Role::Observer,
            revision: 0,
        }
    }

    /// Makes one random change.
    pub(super) fn change(&mut self, rng: &mut Rng) {
        match rng.u8(..9) {
            0 => self.is_guard_shared ^= true,
            1 | 2 => self.guards_moving = true,
            3 => self.rewrites ^= true,
            4 | 5 => self.audit_place = self.traits.random_place(rng),
            6 => self.is_audit_durable ^= true,
            7 if self.traits.changes_roles => {
                self.audit_in_moving = [Role::Observer, Role::Guard, Role::Absent][rng.usize(..3)];
            }
            _ => self.revision += 1,
        }
    }

    /// Lists the observer everywhere again, so that it gets what was kept for it. Returns whether
    /// that is a change.
    pub(super) fn restore_observer(&mut self) -> bool {
        std::mem::replace(&mut self.audit_in_moving, Role::Observer) != Role::Observer
    }

    pub(super) fn exposure(&self) -> Exposure {
        Exposure {
            is_guarded: self.guards_moving,
            is_audited: self.audit_in_moving == Role::Observer,
            token: match self.audit_place {
                Place::DialsIn(token) if self.audit_in_moving != Role::Absent => Some(token),
                _ => None,
            },
            is_durable: self.is_audit_durable,
        }
    }

    /// Returns the document. `program` is the simulation's own path.
    pub(super) fn document(&self, program: &str) -> Value {
        let launched = |name: &str, is_shared: bool, hooks: Value| {
            json!({
                "command": [program, "plugin", name],
                "shared": is_shared,
                "hooks": hooks,
                "config": {"owner": "{profile}"},
            })
        };
        let veto = json!({"pre_tool_call": "veto"});
        let both = json!({"pre_tool_call": ["veto", "observe"], "*": "observe"});
        let mut plugins = json!({
            STEADY: launched(STEADY, self.traits.is_steady_shared, both),
            GUARD: launched(GUARD, self.is_guard_shared, veto),
            AUDIT: launched(AUDIT, self.audit_place == Place::SharedProcess, json!({"pre_tool_call": "observe"})),
        });
        for provider in [STEADY, GUARD] {
            plugins[provider]["provides"] = "tools".into();
            plugins[provider]["time_limit"] = format!("{TIME_LIMIT:?}").into();
        }
        self.complete_audit(&mut plugins[AUDIT]);

        let mut noisy = self.noisy_plugins();
        if self.rewrites {
            plugins[REWRITE] = launched(REWRITE, true, json!({"pre_tool_call": "transform"}));
            noisy.push(REWRITE.into());
        }
        json!({
            "version": 1,
            "plugins": plugins,
            "profiles": {
                "*": {"plugins": [STEADY]},
                CALM: {"plugins": [{STEADY: {"callbacks": "dispatch_tool"}}]},
                NOISY: {"plugins": noisy},
                MOVING: {"plugins": self.moving_plugins()},
            },
            "budgets": {"pre_tool_call": format!("{BUDGET:?}")},
            "limits": {
                "drain": format!("{DRAIN_MILLIS}ms"),
                "unresponsive": format!("{}s", UNRESPONSIVE.as_secs()),
            },
        })
    }

    fn complete_audit(&self, audit: &mut Value) {
        if matches!(self.audit_place, Place::DialsIn(_)) {
            *audit =
                json!({"token": TOKENS[0], "hooks": audit["hooks"], "config": audit["config"]});
        } else if self.traits.changes_roles {
            audit["env"] = json!({"MAY_GUARD": "yes"});
        }
        if self.is_audit_durable {
            audit["delivery"] = "durable".into();
        }
        if self.traits.has_small_queues {
            audit["queue"] = json!({"events": 20});
        }
    }

    fn noisy_plugins(&self) -> Vec<Value> {
        let settings = json!({
            "revision": self.revision,
            "asks_for_retries": self.traits.asks_for_retries,
            "dies_of_poison": self.traits.dies_of_poison,
            "is_slow": self.traits.is_slow,
        });
        vec![
            json!({GUARD: {"config": settings, "callbacks": "dispatch_tool"}}),
            json!({AUDIT: {"config": settings, "hooks": {"*": "observe"}}}),
        ]
    }

    fn moving_plugins(&self) -> Vec<Value> {
        // The steady plugin only observes here, so that a reload can give the profile its first
        // guard.
        let mut plugins = vec![json!({STEADY: {"hooks": {"pre_tool_call": "observe"}}})];
        if self.guards_moving {
            plugins.push(GUARD.into());
        }
        let mut audit = match self.audit_in_moving {
            Role::Observer => json!({"hooks": {"*": "observe"}}),
            Role::Guard => json!({"hooks": {"pre_tool_call": "veto"}}),
            Role::Absent => return plugins,
        };
        if let Place::DialsIn(token) = self.audit_place {
            audit["token"] = TOKENS[token].into();
        }
        plugins.push(json!({AUDIT: audit}));
        plugins
    }
}

impl Traits {
    fn random_place(self, rng: &mut Rng) -> Place {
        match rng.u8(..4) {
            0 => Place::ProcessPerProfile,
            1 => Place::SharedProcess,
            _ if self.replicas > 0 => Place::DialsIn(rng.usize(..TOKENS.len())),
            2 => Place::ProcessPerProfile,
            _ => Place::SharedProcess,
        }
    }
}
