//! `hookwire test`: checks that the configured guards give each case in a file its verdict.
//!
//! The command runs a broker of its own for a moment, in a temporary home. So a case is decided by
//! the same table, pipeline and plugins as a real call, and a running broker is not touched.

use std::{
    fs,
    path::{self, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use hookwire_config::Canary;
use hookwire_home::Home;
use hookwire_proto::text::printable;
use hookwire_proto::{
    v1::{Decision, Event},
    wire,
};
use hookwire_server::Judgement;
use serde_json::Value;

use super::{
    output::{say, say_aside},
    trial_broker,
};
use crate::config;

const MAX_SHOWN_BYTES: usize = 300;

const AFTER_HELP: &str = "\
The file is a YAML list of cases such as:
  - {command: git push -f, expect: block}
  - {hook: pre_tool_call, profile: work, payload: {tool_name: read_file, args: {path: a}}, expect: allow}

No command is run. The exit code is 1 if any case gets another verdict.

Example:
  hookwire test cases.yaml --config ./hookwire.yaml";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The file of cases
    file: PathBuf,
    /// The configuration, if it is not the home's hookwire.yaml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) fn run(home: &Home, args: Args) -> Result<ExitCode> {
    let config_path = path::absolute(args.config.unwrap_or_else(|| home.config_file()))?;
    let config = config::loader().load(&config_path)?;
    let file = args.file.display();
    let source = fs::read_to_string(&args.file).with_context(|| format!("cannot read {file}"))?;
    let mut config = config.for_cases(&source, &args.file)?;
    for warning in &config.warnings {
        say_aside!("warning: {warning}");
    }
    let event_source = trial_broker::event_source("test")?;
    for case in &mut config.canaries {
        case.event.source = Some(event_source.clone());
    }

    let cases = config.canaries.clone();
    let mut failed = 0;
    let judgements = trial_broker::run(config, hookwire_server::judge_canaries)?;
    for (case, judgement) in cases.iter().zip(judgements) {
        if let Some(mismatch) = mismatch(case, judgement) {
            failed += 1;
            say!(
                "{file}:{}: {}",
                case.line_in(&source),
                describe(&case.event)
            )?;
            say!("  {}", printable(&mismatch))?;
        }
    }
    say!("{} passed, {failed} failed.", cases.len() - failed)?;
    Ok(if failed == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Says what is wrong with a case's outcome, if anything is.
fn mismatch(case: &Canary, judgement: Judgement) -> Option<String> {
    let expected = case.expected.name().unwrap_or_default();
    match judgement {
        Ok(decision) if decision.verdict() == case.expected => None,
        Ok(decision) => Some(format!("expected {expected}, got {}", outcome(&decision))),
        Err(failure) => Some(format!("expected {expected}, but {failure}")),
    }
}

fn outcome(decision: &Decision) -> String {
    let verdict = decision.verdict().name().unwrap_or_default();
    let Decision {
        decided_by: plugin,
        rule,
        message,
        ..
    } = decision;
    let shadows = decision.describe_shadow_rules().join(", ");
    if !rule.is_empty() {
        format!("{verdict} from rule `{rule}` of plugin `{plugin}`: {message}")
    } else if !plugin.is_empty() {
        format!("{verdict} from plugin `{plugin}`: {message}")
    } else if decision.is_block() {
        format!("{verdict}: {message}")
    } else if decision.steps.is_empty() {
        format!("{verdict}, because no guard of this profile was asked; see `hookwire check`")
    } else if !shadows.is_empty() {
        format!("{verdict}, because only shadow rules objected: {shadows}")
    } else {
        format!("{verdict}, because no rule objected")
    }
}

/// Names a case by its command, or else by its hook, tool and arguments.
fn describe(event: &Event) -> String {
    let args = event.payload.get("args").map_or(&[][..], |text| text);
    let parsed: Value = serde_json::from_slice(args).unwrap_or_default();
    let what = match parsed["command"].as_str() {
        Some(command) => command.to_owned(),
        None => format!(
            "{} {} {}",
            event.hook,
            event.tool,
            String::from_utf8_lossy(args)
        ),
    };
    let what = printable(&wire::cut(what, MAX_SHOWN_BYTES));
    format!("{} (profile {})", what.trim_end(), event.profile)
}
