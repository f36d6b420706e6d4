//! `hookwire hermes enable` and `disable`, which `setup` uses too.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::{Context, Result, anyhow, ensure};
use hookwire_proto::v1::Plan;
use hookwire_sdk::{Home, gateway::saved_plan};

use super::{
    client,
    findings::Findings,
    proof::{HermesCommand, OTHER_ROOT_FIX, other_root, prove},
    table::{self, row},
};
use crate::{
    Config,
    hermes::{Hermes, Library, changes::Changes, remember_command},
};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    pub(super) hermes: HermesCommand,
    /// Also install a sentinel, a shell hook that stops every tool whenever Hermes has not loaded the bridge
    #[arg(long)]
    pub(super) require: bool,
}

/// Prints what became of each profile, and fails unless all the chosen ones are proved. Returns its conclusion.
pub(super) async fn enable(
    home: &Home,
    config: Option<&Config>,
    hermes: &Hermes,
    all: &[String],
    chosen: &[String],
    options: &Options,
) -> Result<String> {
    check_root(hermes)?;
    let plan = save_plan(home)
        .await
        .context("nothing was changed, as Hermes's tools would be blocked")?;
    if options.hermes.path.is_some() {
        remember_command(home, &options.hermes.find(hermes)?)?;
    }
    // Without Python packages of our own, the bridge can only come from Hermes's environment. The probe finds out.
    let library = Library::installed();
    library
        .iter()
        .try_for_each(|library| library.update(&Library::copy_in(home)))?;
    let change = |profile: &String| {
        let mut changes = Changes::open(&hermes.profile_home(profile))?;
        changes.enable()?;
        if library.is_some() {
            changes.install_plugin(home)?;
        }
        if options.require {
            changes.install_sentinel()
        } else {
            Ok(())
        }
    };
    let changed: BTreeMap<_, _> = chosen
        .iter()
        .map(|profile| (profile, change(profile)))
        .collect();

    let to_prove: Vec<_> = chosen
        .iter()
        .filter(|profile| changed[profile].is_ok())
        .cloned()
        .collect();
    let mut findings = Findings::default();
    let proof = prove(
        home,
        config,
        hermes,
        &options.hermes,
        &to_prove,
        &mut findings,
    )
    .await;
    print_outcomes(all, &changed, |profile, ()| {
        match proof.proved.contains(profile) {
            true => format!("enabled{}", caveat(&plan, profile)),
            false => "enabled in its files, but NOT shown to be guarded".to_owned(),
        }
    })?;
    // Restarting the gateway is the usual next step, so scripts must get that far.
    let must_restart = !proof.unguarded_gateways.is_empty();
    findings.warnings.extend(proof.unguarded_gateways);
    if let Some(active) = hermes
        .active_profile()
        .filter(|it| all.contains(it) && !chosen.contains(it))
    {
        let what = "`hermes` starts this profile by default, and it was not among those chosen";
        findings.warn(&active, what, "run `hookwire hermes enable --all`");
    }
    findings.print()?;

    let (failures, unproved) = (
        chosen.len() - to_prove.len(),
        to_prove.len() - proof.proved.len(),
    );
    ensure!(
        failures == 0,
        "{failures} of the profiles could not be changed"
    );
    ensure!(
        unproved == 0,
        "the proof failed in {unproved} of the profiles"
    );
    let next = match must_restart {
        true => "The running gateway is NOT guarded until you restart it.",
        false => "Restart any Hermes session that is already open.",
    };
    let version = proof.version.unwrap_or_default();
    Ok(format!(
        "Proved: Hermes {version} sent a test call to this broker, and obeyed its block. {next}"
    ))
}

/// Fails if the Hermes that this shell would start is not the one that `hookwire.yaml` names.
pub(super) fn check_root(hermes: &Hermes) -> Result<()> {
    other_root(hermes).map_or(Ok(()), |what| {
        Err(anyhow!("nothing was changed, as {what}; {OTHER_ROOT_FIX}"))
    })
}

pub(super) fn disable(hermes: &Hermes, all: &[String], chosen: &[String]) -> Result<()> {
    let undo = |profile: &String| Changes::open(&hermes.profile_home(profile))?.undo();
    let undone: BTreeMap<_, _> = chosen
        .iter()
        .map(|profile| (profile, undo(profile)))
        .collect();
    print_outcomes(all, &undone, |_, restored| match restored {
        0 => "disabled".to_owned(),
        count => format!("disabled, and {count} of its own hooks and plugins put back"),
    })?;
    let failures = undone.values().filter(|outcome| outcome.is_err()).count();
    ensure!(
        failures == 0,
        "{failures} of the profiles could not be changed"
    );
    Ok(writeln!(
        io::stdout(),
        "\nRestart Hermes's gateway, if one is running, for this to take effect."
    )?)
}

fn print_outcomes<T>(
    all: &[String],
    outcomes: &BTreeMap<&String, Result<T>>,
    describe: impl Fn(&String, &T) -> String,
) -> io::Result<()> {
    let words = |profile: &String| match outcomes.get(profile) {
        None => "left as it is; --all includes it".to_owned(),
        Some(Ok(outcome)) => describe(profile, outcome),
        Some(Err(error)) => format!("failed: {error:#}"),
    };
    table::print(
        &all.iter()
            .map(|profile| row![profile, words(profile)])
            .collect::<Vec<_>>(),
    )
}

/// So that even Hermes's first process knows what must block, should the broker then be away.
async fn save_plan(home: &Home) -> Result<Plan> {
    let plan = client::gateway(home, "hermes")
        .await?
        .plan()
        .context("the broker sent no plan")?;
    saved_plan::save(home, &plan).context("cannot save the plan")?;
    Ok(Plan::clone(&plan))
}

fn caveat(plan: &Plan, profile: &str) -> &'static str {
    let is_refused = plan
        .unlisted_profile
        .iter()
        .flat_map(|it| it.hooks.values())
        .any(|hook| !hook.refusal.is_empty());
    match (plan.profiles.contains_key(profile), is_refused) {
        (true, _) => "",
        (false, true) => ", but not listed in hookwire.yaml, so its guarded hooks will be blocked",
        (false, false) => ", but not listed in hookwire.yaml",
    }
}
