//! Opens an event file, and checks every line before any is used. A file with a bad line thus sends
//! nothing.

use std::{
    fs::File,
    io::{self, Read, Seek, Take},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use hookwire_proto::{names, v1::Plan};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::recording::Lines;

const MAX_REPORTED_LINES: usize = 20;

pub(in crate::cli) fn open(path: &Path) -> Result<File> {
    open_seekable(path).with_context(|| cannot_read(path))
}

/// Returns the file from its beginning, if all its lines are good. With a `plan`, so must their
/// hooks be.
pub(in crate::cli) fn check(
    mut file: File,
    path: &Path,
    plan: Option<&Plan>,
) -> Result<Take<File>> {
    let reader = progress_bar("checking", file.metadata()?.len()).wrap_read(&file);
    let bad_lines = find_bad_lines(reader, plan).with_context(|| cannot_read(path))?;
    ensure!(
        bad_lines.is_empty(),
        "nothing was sent, because {} has bad lines:\n{}",
        path.display(),
        bad_lines.join("\n")
    );

    // An observer may be appending our events to this very file, so stop where the check did.
    let checked_bytes = file.stream_position()?;
    file.rewind()?;
    Ok(file.take(checked_bytes))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Returns a progress bar that shows only on a terminal, and is erased when it ends.
pub(super) fn progress_bar(phase: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
        .expect("the template is a valid constant");
    ProgressBar::new(bytes)
        .with_style(style)
        .with_message(phase)
        .with_finish(ProgressFinish::AndClear)
}

/// Opens the file at `path`. A pipe cannot be read twice, so it is copied to a temporary file.
fn open_seekable(path: &Path) -> io::Result<File> {
    let mut file = if path == Path::new("-") {
        File::open("/dev/stdin")?
    } else {
        File::open(path)?
    };
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Describes the first lines that cannot be read, or whose hook `plan` does not know.
fn find_bad_lines(file: impl Read, plan: Option<&Plan>) -> io::Result<Vec<String>> {
    let mut bad_lines = Vec::new();
    for line in Lines::new(file)? {
        let line = line?;
        let reason = match (line.event, plan) {
            (Ok(event), Some(plan)) if !plan.hooks.contains_key(&event.hook) => {
                let known = plan.hooks.keys().map(String::as_str);
                format!("has an {}", names::unknown("hook", &event.hook, known))
            }
            (Ok(_), _) => continue,
            (Err(reason), _) => reason,
        };
        if bad_lines.len() == MAX_REPORTED_LINES {
            bad_lines.push("and more".to_owned());
            break;
        }
        bad_lines.push(format!("line {} {reason}", line.number));
    }
    Ok(bad_lines)
}
