//! Measures how much ordinary text redaction changes.
//!
//! ```text
//! cargo run --release -p hookwire-redaction --example changed_lines -- FOLDER_OR_FILE...
//! ```
//!
//! Prints each changed line as it is once it is masked, and then the number of changed lines in
//! 10,000. Every file in UTF-8 is read, and links are not followed.

use std::{
    collections::HashMap,
    env, fs, io,
    path::{Path, PathBuf},
};

use hookwire_redaction::Redactor;

/// How much of a changed line is printed.
const SHOWN_CHARACTERS: usize = 200;

fn main() -> io::Result<()> {
    let mut files = Vec::new();
    for path in env::args_os().skip(1) {
        collect_files(Path::new(&path), &mut files)?;
    }
    files.sort();

    let redactor = Redactor::default();
    let (mut lines, mut changed) = (0, 0);
    for file in files {
        let Ok(text) = String::from_utf8(fs::read(&file)?) else {
            continue;
        };
        lines += text.lines().count();
        if let Some(masked) = redactor.text(&text) {
            changed += count_lost_lines(&text, &masked);
            for line in masked.lines().filter(|line| line.contains("[REDACTED]")) {
                if !text.contains(line) {
                    let shown: String = line.trim().chars().take(SHOWN_CHARACTERS).collect();
                    println!("{}: {shown}", file.display());
                }
            }
        }
    }
    let rate = 10_000.0 * changed as f64 / lines.max(1) as f64;
    println!("{changed} of {lines} lines changed, which is {rate:.2} in 10,000");
    Ok(())
}

fn collect_files(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_file() {
        files.push(path.to_owned());
    } else if kind.is_dir() {
        for entry in fs::read_dir(path)? {
            collect_files(&entry?.path(), files)?;
        }
    }
    Ok(())
}

/// Counts the lines of `text` that `masked` lacks. One mask may replace many lines.
fn count_lost_lines(text: &str, masked: &str) -> usize {
    let mut unmatched: HashMap<&str, usize> = HashMap::new();
    for line in text.lines() {
        *unmatched.entry(line).or_default() += 1;
    }
    for line in masked.lines() {
        if let Some(count) = unmatched.get_mut(line) {
            *count = count.saturating_sub(1);
        }
    }
    unmatched.values().sum()
}
