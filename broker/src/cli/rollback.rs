//! `hookwire rollback`: puts the previous configuration back in `hookwire.yaml`, and reloads.
//!
//! The text that is replaced is saved first. If the broker refuses the older configuration, the
//! file is put back as it was.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, bail, ensure};
use hookwire_home::{
    Home,
    accepted::{self, Accepted},
};
use hookwire_hosts::replace_file;
use hookwire_proto::unix_nanos;
use jiff::Timestamp;

use super::{
    client,
    output::say,
    past::period::date_and_time,
    reload,
    table::{self, row},
};
use crate::config;

const AFTER_HELP: &str = "\
If hookwire.yaml has been edited since the broker accepted it, only those edits are undone. \
Otherwise each rollback goes one configuration further back.

Example:
  hookwire rollback";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// Only list the configurations that the broker has kept
    #[arg(long)]
    list: bool,
}

pub(super) async fn run(home: &Home, args: Args) -> Result<()> {
    ensure!(
        client::is_local(home),
        "the configurations are kept beside the broker; run this on the broker's machine, without \
         HOOKWIRE_ADMIN_ADDRESS"
    );
    let folder = accepted::folder(home);
    let copies =
        accepted::list(home).with_context(|| format!("cannot read {}", folder.display()))?;
    let path = home.config_file();
    let present = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
    };
    let is_present = |copy: &Accepted| {
        let text = present.as_deref().map(String::from_utf8_lossy);
        text.is_some_and(|text| text.trim_start_matches('\u{feff}') == copy.text)
    };
    if args.list {
        return list(&copies, is_present);
    }

    let Some(index) = copies.iter().position(|copy| !is_present(copy)) else {
        bail!("the broker has accepted no earlier configuration; edit hookwire.yaml instead");
    };
    let is_running = client::dial(home, "admin").await.is_ok();
    let (newer, previous) = (&copies[..index], &copies[index]);
    if !is_running {
        let checked = config::loader().load_text(&previous.text, &path);
        checked.context("the previous configuration can no longer be used")?;
    }

    let name = format!(
        "replaced-{}.yaml",
        Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")
    );
    let saving = present
        .as_ref()
        .map(|text| accepted::write(home, &name, text));
    let saved = saving
        .transpose()
        .context("cannot save hookwire.yaml before replacing it")?;
    replace_file(&path, &previous.text)?;
    // The newer copies must go, or the next rollback would return to them. They are set aside before
    // the reload, so that the broker finds its configuration to be the newest copy, and adds none.
    let aside = |copy: &Accepted| copy.path.with_extension("undone");
    for copy in newer {
        fs::rename(&copy.path, aside(copy))?;
    }

    let mut reloaded = Ok(None);
    if is_running {
        reloaded = reload::request(home, Vec::new()).await.map(Some);
    }
    for copy in newer {
        match reloaded {
            Ok(_) => fs::remove_file(aside(copy))?,
            Err(_) => fs::rename(aside(copy), &copy.path)?,
        }
    }
    if reloaded.is_err() {
        put_back(&path, saved.as_deref())?;
    }
    let reloaded = reloaded.context("cannot go back, so hookwire.yaml is as it was")?;

    say!(
        "Restored the configuration of {} UTC.",
        accepted_at(previous)
    )?;
    if let Some(saved) = saved {
        say!("The text that it replaces is in {}.", saved.display())?;
    }
    match reloaded {
        Some(response) => reload::report(&response),
        None => Ok(say!(
            "No broker is running. Start one with `hookwire serve`."
        )?),
    }
}

/// Gives the file at `path` the text that was saved, or removes the file if there had been none.
fn put_back(path: &Path, saved: Option<&Path>) -> Result<()> {
    let Some(saved) = saved else {
        return Ok(fs::remove_file(path)?);
    };
    let written = fs::read(saved).and_then(|text| fs::write(path, text));
    written.with_context(|| {
        format!(
            "cannot put hookwire.yaml back; it is in {}",
            saved.display()
        )
    })?;
    Ok(fs::remove_file(saved)?)
}

fn list(copies: &[Accepted], is_present: impl Fn(&Accepted) -> bool) -> Result<()> {
    ensure!(
        !copies.is_empty(),
        "the broker has accepted no configuration yet; start it with `hookwire serve`"
    );
    let mut rows = vec![row!["ACCEPTED (UTC)", "FILE", ""]];
    for copy in copies {
        let remark = if is_present(copy) {
            "as hookwire.yaml is now"
        } else {
            ""
        };
        rows.push(row![accepted_at(copy), copy.path.display(), remark]);
    }
    Ok(table::print(&rows)?)
}

fn accepted_at(copy: &Accepted) -> String {
    date_and_time(unix_nanos(copy.time))
}
