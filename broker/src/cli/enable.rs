//! Enables and disables hookwire in a host's profiles, and reports what became of each profile.
//!
//! Both `hookwire hermes enable` and `hookwire setup` come here. Enabling succeeds only if a probe
//! has shown that each chosen profile obeys the broker (promise P10).

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use hookwire_config::Config;
use hookwire_home::{Home, saved_plan};
use hookwire_hosts::{EnableOptions, Findings, Host};
use hookwire_proto::v1::Plan;

use super::{
    client,
    host_context::{self, HostCommand},
    output::{print_findings, say},
    table::{self, row},
};

#[derive(clap::Args, Default)]
// The arguments are flattened into those of `setup`, whose group is also called `Args`.
#[group(id = "EnableArgs")]
pub(super) struct Args {
    #[command(flatten)]
    pub(super) command: HostCommand,
    /// Also install a sentinel, a shell hook that stops every tool whenever Hermes has not loaded
    /// the bridge
    #[arg(long)]
    require: bool,
}

impl Args {
    pub(super) fn options(&self) -> EnableOptions {
        EnableOptions {
            require: self.require,
        }
    }
}

/// A host's profiles, and those among them that a command changes.
pub(super) struct Selection {
    pub(super) all: Vec<String>,
    pub(super) chosen: Vec<String>,
}

impl Selection {
    /// Chooses all of `profiles`.
    pub(super) fn every(profiles: Vec<String>) -> Self {
        Self {
            chosen: profiles.clone(),
            all: profiles,
        }
    }
}

/// Enables and probes the chosen profiles, and prints the outcome of each. Returns a sentence of
/// conclusion for the caller to print.
pub(super) async fn enable(
    home: &Home,
    config: Option<&Config>,
    host: &dyn Host,
    selection: &Selection,
    args: &Args,
) -> Result<String> {
    let product = host.names().product;
    host.check_environment()?;
    let plan = save_plan(home, host).await?;

    let context = host_context::context(home, &args.command);
    let enabled = host.enable(&context, &selection.chosen, args.options())?;
    let mut changed = selection.chosen.clone();
    changed.retain(|profile| matches!(enabled.outcomes.get(profile), Some(Ok(()))));

    let mut findings = Findings::default();
    let proof = host.probe(&context, config, &changed, &mut findings).await;
    print_outcomes(&selection.all, &enabled.outcomes, |profile, ()| {
        if proof.proved.contains(profile) {
            format!("enabled{}", caveat(&plan, profile))
        } else {
            "enabled in its files, but NOT shown to be guarded".to_owned()
        }
    })?;

    // An unguarded gateway is only a warning here. Restarting the gateway is the usual next step,
    // and a script must get that far.
    let next_step = if proof.unguarded.is_empty() {
        format!("Restart any {product} session that is already open.")
    } else {
        "The running gateway is NOT guarded until you restart it.".to_owned()
    };
    findings.warnings.extend(proof.unguarded);
    findings.warnings.extend(enabled.warnings);
    print_findings(&findings)?;

    check_all_changed(&enabled.outcomes)?;
    let chosen = selection.chosen.iter();
    let unproved = chosen
        .filter(|profile| !proof.proved.contains(profile))
        .count();
    ensure!(
        unproved == 0,
        "the proof failed in {unproved} of the profiles"
    );
    let version = proof.version.unwrap_or_default();
    Ok(format!(
        "Proved: {product} {version} sent a test call to this broker, and obeyed its block. \
         {next_step}"
    ))
}

/// Disables the chosen profiles, and prints the outcome of each.
pub(super) fn disable(host: &dyn Host, selection: &Selection) -> Result<()> {
    let mut outcomes = BTreeMap::new();
    for profile in &selection.chosen {
        outcomes.insert(profile.clone(), host.disable(profile));
    }
    print_outcomes(&selection.all, &outcomes, |_, restored| match restored {
        0 => "disabled".to_owned(),
        count => format!("disabled, and {count} of its own hooks and plugins put back"),
    })?;
    check_all_changed(&outcomes)?;

    let product = host.names().product;
    say!("\nRestart {product}'s gateway, if one is running, for this to take effect.")?;
    Ok(())
}

/// Prints a row for each of `profiles`. `describe` words the outcome of a profile that was changed.
fn print_outcomes<T>(
    profiles: &[String],
    outcomes: &BTreeMap<String, Result<T>>,
    describe: impl Fn(&String, &T) -> String,
) -> Result<()> {
    let mut rows = Vec::new();
    for profile in profiles {
        let words = match outcomes.get(profile) {
            None => "left as it is; --all includes it".to_owned(),
            Some(Ok(outcome)) => describe(profile, outcome),
            Some(Err(error)) => format!("failed: {error:#}"),
        };
        rows.push(row![profile, words]);
    }
    Ok(table::print(&rows)?)
}

fn check_all_changed<T>(outcomes: &BTreeMap<String, Result<T>>) -> Result<()> {
    let failures = outcomes.values().filter(|outcome| outcome.is_err()).count();
    ensure!(
        failures == 0,
        "{failures} of the profiles could not be changed"
    );
    Ok(())
}

/// Fetches the broker's plan and saves it in `home`. With a saved plan, even the host's first
/// process knows which calls to block if the broker is away by then (promise P3).
pub(super) async fn save_plan(home: &Home, host: &dyn Host) -> Result<Arc<Plan>> {
    let saving = async {
        let gateway = client::gateway(home, host.names().subcommand).await?;
        let plan = client::plan_of(&gateway)?;
        saved_plan::save(home, &plan).context("cannot save the plan")?;
        anyhow::Ok(plan)
    };
    let product = host.names().product;
    saving
        .await
        .with_context(|| format!("nothing was changed, as {product}'s tools would be blocked"))
}

/// Returns the words that follow "enabled" for a profile that `hookwire.yaml` does not list.
pub(super) fn caveat(plan: &Plan, profile: &str) -> &'static str {
    if plan.profiles.contains_key(profile) {
        return "";
    }
    if let Some(unlisted) = &plan.unlisted_profile
        && unlisted.hooks.values().any(|hook| !hook.refusal.is_empty())
    {
        return ", but not listed in hookwire.yaml, so its guarded hooks will be blocked";
    }
    ", but not listed in hookwire.yaml"
}
