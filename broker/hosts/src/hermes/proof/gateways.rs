//! Checks that the messaging gateways that are already running have loaded the bridge.
//!
//! A probe shows what a new process would do. A running gateway keeps the plugins and the variables
//! that it started with, so it may be unguarded although every probe succeeds.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    time::SystemTime,
};

use hookwire_home::Home;

use crate::{
    findings::{Finding, Findings},
    hermes::{library::Library, probe::Report},
};

const RESTART: &str = "restart it, with `hermes gateway restart` or your service manager";

/// Returns a finding for each gateway that lacks the bridge, and warns of each that has an older
/// bridge. `reports` holds the name and the report of each profile.
pub(super) fn examine(
    home: &Home,
    reports: &[(&str, Report)],
    findings: &mut Findings,
) -> Vec<Finding> {
    // One gateway may serve several profiles, so the profiles are grouped by process id.
    let mut unguarded = BTreeMap::<u32, Vec<&str>>::new();
    let mut outdated = BTreeMap::<u32, Vec<&str>>::new();
    for (profile, report) in reports {
        let Some(pid) = report.gateway_pid else {
            continue;
        };
        let Some(loaded_at) = bridge_loaded_at(home, pid, profile) else {
            unguarded.entry(pid).or_default().push(profile);
            continue;
        };
        let library = match report.library.clone() {
            Some(folder) => Library { folder },
            None => Library::copy_in(home),
        };
        if let Ok(installed_at) = library.installed_at()
            && installed_at > loaded_at
        {
            outdated.entry(pid).or_default().push(profile);
        }
    }

    for (pid, profiles) in outdated {
        let what = format!("the running gateway (pid {pid}) has an older bridge");
        findings.warn(&profiles.join(", "), what, RESTART);
    }

    let mut unguarded_gateways = Vec::new();
    for (pid, profiles) in unguarded {
        let what = format!(
            "the running gateway (pid {pid}) has not loaded this bridge, so its tools may run \
             unguarded; it was started before `enable`, in safe mode, or with another HOOKWIRE_HOME"
        );
        unguarded_gateways.push(Finding::new(&profiles.join(", "), what, RESTART));
    }
    unguarded_gateways
}

/// Returns when the process `pid` last loaded the bridge, if it has the bridge for `profile` and
/// for this home. The bridge lists its profiles in a file that is named after its process.
fn bridge_loaded_at(home: &Home, pid: u32, profile: &str) -> Option<SystemTime> {
    let path = home.data_dir().join("hermes.loaded").join(pid.to_string());
    let file = File::open(&path).ok()?;

    // The bridge holds a lock on the file for as long as its process lives. A file that we can lock
    // was left by an earlier process with the same id.
    let is_alive = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let profiles = fs::read_to_string(path).ok()?;
    let is_listed = profiles.lines().any(|line| line == profile);
    if !is_alive || !is_listed {
        return None;
    }
    file.metadata().ok()?.modified().ok()
}
