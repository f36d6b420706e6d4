//! A deterministic simulation of the whole broker, with its gateways and plugins.
//!
//! The real server and the real SDK run as real processes, but under a simulated operating system.
//! That runs one thread at a time, in an order that a seed chooses, on a clock that jumps to the
//! next timer. The same seed also chooses the traffic and the faults, so a run replays exactly.
//! `README.md` says how to run it.
//!
//! | Module | Job |
//! |---|---|
//! | `runner` | runs many seeds, each in a process of its own |
//! | `scenario` | one run: starts the processes, injects the faults, and lets everything settle |
//! | `checker` | judges the run's history against the promises |
//! | `roles` | the programs that run: a broker, a gateway and a plugin |
//! | `history` | the facts that all those record |
//! | `os` | the simulated clock, scheduler, disk and network |
#![cfg_attr(not(target_os = "linux"), no_main)]
#![cfg(target_os = "linux")]

mod checker;
mod history;
mod os;
mod roles;
mod runner;
mod scenario;

use std::{env, process};

use clap::Parser;

fn main() {
    // The broker starts its reaper and its plugins from this program too.
    let outcome = if os::join() {
        roles::run(&Vec::from_iter(env::args().skip(1)))
    } else {
        runner::run(runner::Args::parse())
    };
    if let Err(error) = &outcome {
        eprintln!("{error:#}");
    }
    // Unlike a return from `main`, this tells the scheduler.
    process::exit(i32::from(outcome.is_err()));
}
