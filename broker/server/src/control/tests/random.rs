//! Random sequences of reloads, with events before, during and after each, and with plugins that
//! freeze. Every reload must end, and promises P5 and P7 must hold.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use tokio::{
    runtime,
    sync::watch,
    time::{sleep, timeout},
};

use super::rig::{RELOAD_WITHIN, Read, Rig, config, entry};

const PROFILES: [&str; 3] = ["alpha", "beta", "gamma"];
const TOKENS: usize = 3;
const SEEDS: u64 = 18;

/// What the reloads of one run may change.
#[derive(Clone, Copy, PartialEq)]
enum Changes {
    /// Only which sidecar has which profile. Nothing may be lost, or come out of order.
    Tokens,
    /// Roles too, and profiles are removed and added. A gap may stand for what a profile leaves.
    Profiles,
    /// Tokens, and whether the queues are durable. Nothing may be lost.
    Delivery,
}

/// One profile's plugin.
#[derive(Clone, Copy)]
struct Member {
    token: usize,
    observes: bool,
}

struct Run {
    seed: u64,
    rng: Rng,
    changes: Changes,
    rig: Rig,
    is_frozen: Vec<watch::Sender<bool>>,
    /// The configuration in force, by profile.
    members: [Option<Member>; 3],
    /// How many events each profile has had that an observer is owed.
    sent: [u64; 3],
}

fn text(delivery: &str, members: &[Option<Member>; 3]) -> String {
    let mut entries = Vec::new();
    for (profile, member) in PROFILES.iter().zip(members) {
        if let Some(member) = member {
            let role = if member.observes { "observe" } else { "veto" };
            entries.push(entry(profile, member.token, role));
        }
    }
    config(delivery, &entries)
}

fn observes(member: Option<Member>) -> bool {
    member.is_some_and(|member| member.observes)
}

impl Run {
    fn random_members(&mut self) -> [Option<Member>; 3] {
        self.members.map(|before| {
            let token = self.rng.usize(..TOKENS);
            match self.rng.u8(..6) {
                0 | 1 => before,
                2 if self.changes == Changes::Profiles => None,
                3 if self.changes == Changes::Profiles => Some(Member {
                    token,
                    observes: false,
                }),
                _ => Some(Member {
                    token,
                    observes: true,
                }),
            }
        })
    }

    /// Publishes a few events in the profiles that are observed both now and under `next`.
    async fn publish(&mut self, next: [Option<Member>; 3]) {
        for _ in 0..self.rng.usize(..10) {
            let index = self.rng.usize(..PROFILES.len());
            if observes(self.members[index]) && observes(next[index]) {
                self.rig.publish(PROFILES[index], self.sent[index]).await;
                self.sent[index] += 1;
            }
            if self.rng.u8(..4) == 0 {
                sleep(Duration::from_millis(self.rng.u64(..1500))).await;
            }
            if self.rng.u8(..4) == 0 {
                self.is_frozen[self.rng.usize(..TOKENS)].send_replace(self.rng.bool());
            }
        }
    }

    async fn reload(&mut self, next: [Option<Member>; 3]) {
        let is_durable = self.changes == Changes::Delivery && self.rng.bool();
        let mut text = text(if is_durable { "durable" } else { "memory" }, &next);
        let is_refused = self.rng.u8(..6) == 0;
        if is_refused {
            text += "canaries: [{hook: pre_tool_call, profile: idle, expect: block}]";
        }
        self.rig.configure(&text);

        // A deployment that is held stands for a decision, or a thread, that has not ended.
        let held = (self.rng.u8(..5) == 0).then(|| self.rig.control.deployment());
        let control = &self.rig.control;
        let reloads = join_all((0..self.rng.usize(1..3)).map(|_| control.reload(Vec::new())));
        let (responses, ()) = tokio::join!(timeout(RELOAD_WITHIN, reloads), self.publish(next));
        for response in responses.expect("the reloads end") {
            let errors = response.unwrap().errors;
            assert_eq!(
                errors.len(),
                usize::from(is_refused),
                "seed {}: {errors:?}",
                self.seed
            );
        }

        if !is_refused {
            self.members = next;
        }
        if held.is_some() {
            sleep(Duration::from_secs(15)).await;
        }
    }

    /// Checks that no plugin hears anything more of a profile that is not its own.
    async fn check_isolation(&mut self) {
        let already_heard = self.rig.heard.lock().len();
        self.publish(self.members).await;
        for heard in &self.rig.heard.lock()[already_heard..] {
            let index = PROFILES.iter().position(|name| *name == heard.profile);
            let member = self.members[index.unwrap()];
            let is_own = member.is_some_and(|member| member.token == heard.token);
            assert!(is_own, "seed {}: {heard:?}", self.seed);
        }
    }

    fn check_delivery(&self, index: usize) {
        let delivered = self.rig.delivered(PROFILES[index]);
        let context = format!("seed {}, {}: {delivered:?}", self.seed, PROFILES[index]);
        let mut seen = BTreeSet::new();
        let mut next = 0;
        let mut has_gap = false;
        for read in &delivered {
            match *read {
                Read::Event(number) if seen.insert(number) => {
                    let is_in_place = number == next || (number > next && has_gap);
                    assert!(
                        is_in_place || self.changes == Changes::Delivery,
                        "{context}"
                    );
                    next = next.max(number + 1);
                    has_gap = false;
                }
                Read::Gap => {
                    assert!(self.changes == Changes::Profiles, "{context}");
                    has_gap = true;
                }
                Read::Event(_) | Read::Welcome => {}
            }
        }
        assert!(next == self.sent[index] || has_gap, "{context}");
        assert!(
            seen.len() as u64 == next || self.changes == Changes::Profiles,
            "{context}"
        );
    }
}

async fn run(seed: u64) {
    let together = [Some(Member {
        token: 0,
        observes: true,
    }); 3];
    let rig = Rig::start(&text("memory", &together));
    let mut run = Run {
        seed,
        rng: Rng::with_seed(seed),
        changes: [Changes::Tokens, Changes::Profiles, Changes::Delivery][seed as usize % 3],
        is_frozen: (0..TOKENS).map(|token| rig.start_plugin(token)).collect(),
        rig,
        members: together,
        sent: [0; 3],
    };
    for _ in 0..6 {
        let next = run.random_members();
        run.reload(next).await;
        run.check_isolation().await;
    }

    for is_frozen in &run.is_frozen {
        is_frozen.send_replace(false);
    }
    run.rig.configure(&text("memory", &together));
    assert_eq!(run.rig.reload().await.errors, [""; 0]);
    sleep(Duration::from_secs(10)).await;
    for index in 0..PROFILES.len() {
        run.check_delivery(index);
    }
    assert_eq!(run.rig.control.lifecycle.health.problems(), []);
}

#[test]
fn every_reload_ends_and_no_event_is_lost_misplaced_or_misdirected() {
    for seed in 0..SEEDS {
        let mut builder = runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(run(seed));
    }
}
