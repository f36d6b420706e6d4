//! The `jsonl` builtin, which appends each event and gap to an event file, and rotates the file by
//! size.
//!
//! An event is acknowledged only once its line is in the file. No line is ever split between two
//! files or mixed with another process's line.

use std::{
    fs::{self, File},
    io::{self, Write},
    num::NonZeroUsize,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use hookwire_sdk::{Home, Plugin, Profile, Result, event_file};
use serde::Deserialize;

pub(crate) const DEFAULTS: &str = r#"hooks: {"*": {role: observe}}"#;

/// The pause before a failed write is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How the lines that this plugin writes begin.
const LINE_STARTS: [&[u8]; 2] = [b"{\"hook\":", b"{\"gap\":"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// The file. A relative path is in the profile's data folder.
    path: PathBuf,
    rotate_at: ByteSize,
    /// How many rotated files to keep. By default all are kept, as they may be an audit trail.
    keep: Option<NonZeroUsize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: "events.jsonl".into(),
            rotate_at: ByteSize::mib(100),
            keep: None,
        }
    }
}

pub(crate) fn plugin() -> Plugin {
    Plugin::new()
        .observe("*", |event| async move {
            record(event.settings(), &event_file::event_line(&event)).await
        })
        .on_gap(|gap| async move { record(gap.settings(), &event_file::gap_line(&gap)).await })
}

/// Returns only once the line is in the file. Until then the backlog waits in the broker, which
/// accounts for it.
async fn record(profile: &Profile, line: &str) -> Result<()> {
    let config: Config = profile.config()?;
    let path = profile.data_dir().join(&config.path);
    while let Err(error) = append(&path, line, &config) {
        profile.report_problem(Some(&format!("cannot write {}: {error}", path.display())));
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    profile.report_problem(None);
    Ok(())
}

/// Appends one line. The file is opened anew and locked for each line, so that it may be moved,
/// deleted, or shared by several processes.
fn append(path: &Path, line: &str, config: &Config) -> io::Result<()> {
    loop {
        let mut file = open(path)?;
        file.lock()?;

        // Another process may have rotated the file while this one waited for the lock.
        let opened = file.metadata()?;
        let is_still_at_path = fs::metadata(path).is_ok_and(|named| named.ino() == opened.ino());
        if !is_still_at_path {
            continue;
        }

        // An empty file takes any line, or a very long line would rotate files for ever.
        let length = repair_last_line(&file, opened.len())?;
        if length == 0 || length + line.len() as u64 <= config.rotate_at.as_u64() {
            return file.write_all(line.as_bytes());
        }
        rotate(path, config.keep)?;
    }
}

/// Opens the file, creating it and its folder if necessary.
fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);

    let opened = options.open(path);
    if let Err(error) = &opened
        && error.kind() == io::ErrorKind::NotFound
        && let Some(folder) = path.parent()
    {
        Home::create_private(folder)?;
        return options.open(path);
    }
    opened
}

/// Makes the file end with a whole line, and returns the file's new length.
fn repair_last_line(mut file: &File, length: u64) -> io::Result<u64> {
    let unfinished = read_after_last_line_feed(file, length)?;
    if unfinished.is_empty() {
        return Ok(length);
    }

    // A part of one of our own lines, left by a crash or a full disk, was never acknowledged and
    // will come again. Any other text is kept.
    let is_ours = LINE_STARTS
        .iter()
        .any(|start| unfinished.starts_with(start) || start.starts_with(&unfinished));
    if is_ours && event_file::read_line(&unfinished).is_err() {
        let whole_lines = length - unfinished.len() as u64;
        file.set_len(whole_lines)?;
        return Ok(whole_lines);
    }
    file.write_all(b"\n")?;
    Ok(length + 1)
}

fn read_after_last_line_feed(file: &File, length: u64) -> io::Result<Vec<u8>> {
    // The last byte is nearly always a line feed, so the search starts with that one byte, and
    // reads about 16 times as much in each further round.
    let mut tail = Vec::new();
    let mut start = length;
    while start > 0 {
        start = start.saturating_sub(tail.len() as u64 * 15 + 1);
        tail.resize((length - start) as usize, 0);
        file.read_exact_at(&mut tail, start)?;
        if let Some(line_feed) = tail.iter().rposition(|&byte| byte == b'\n') {
            return Ok(tail.split_off(line_feed + 1));
        }
    }
    Ok(tail)
}

/// Renames `events.jsonl` to `events.000001.jsonl`, or to the next free number, so that the files
/// sort oldest first. Then removes the oldest files beyond `keep`.
fn rotate(path: &Path, keep: Option<NonZeroUsize>) -> io::Result<()> {
    let rotated = RotatedFiles::of(path);
    let mut numbers = rotated.numbers()?;
    let next = numbers.last().map_or(1, |last| last.saturating_add(1));
    fs::rename(path, rotated.path(next))?;
    numbers.push(next);

    if let Some(keep) = keep {
        let surplus = numbers.len().saturating_sub(keep.get());
        for &number in &numbers[..surplus] {
            fs::remove_file(rotated.path(number))?;
        }
    }
    Ok(())
}

/// The numbered files that one event file is rotated to.
struct RotatedFiles<'a> {
    current: &'a Path,
    /// What stands before the number in a name, such as `events.`.
    prefix: String,
    /// What stands after the number, such as `.jsonl`.
    suffix: String,
}

impl<'a> RotatedFiles<'a> {
    fn of(current: &'a Path) -> Self {
        let prefix = format!("{}.", current.file_stem().unwrap_or_default().display());
        let suffix = match current.extension() {
            Some(extension) => format!(".{}", extension.display()),
            None => String::new(),
        };
        Self {
            current,
            prefix,
            suffix,
        }
    }

    fn path(&self, number: u64) -> PathBuf {
        let name = format!("{}{number:06}{}", self.prefix, self.suffix);
        self.current.with_file_name(name)
    }

    /// The numbers of the files that exist, in rising order.
    fn numbers(&self) -> io::Result<Vec<u64>> {
        let folder = self.current.parent().unwrap_or(self.current);
        let mut numbers = Vec::new();
        for entry in fs::read_dir(folder)? {
            if let Some(number) = self.number_of(&entry?.path()) {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn number_of(&self, path: &Path) -> Option<u64> {
        let name = path.file_name()?.to_str()?;
        let digits = name
            .strip_prefix(&self.prefix)?
            .strip_suffix(&self.suffix)?;
        let number = digits.parse().ok()?;
        // A name that we would spell otherwise, such as `events.7.jsonl`, is not ours to remove.
        (self.path(number) == path).then_some(number)
    }
}

#[cfg(test)]
mod tests {
    use hookwire_sdk::Harness;
    use serde_json::{Value, json};

    use super::*;

    fn lines(path: &Path) -> Vec<Value> {
        fs::read_to_string(path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    async fn files_after_twenty_events(config: Value) -> Vec<Vec<Value>> {
        let folder = tempfile::tempdir().unwrap();
        let harness = Harness::new(plugin())
            .data_dir(folder.path())
            .config(config);
        for n in 0..20 {
            harness
                .observe("on_session_start", json!({"n": n}))
                .await
                .unwrap();
        }
        let mut paths: Vec<_> = fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        paths.sort();
        assert!(
            paths
                .iter()
                .all(|path| path.metadata().unwrap().len() <= 300)
        );
        paths
            .iter()
            .map(|path| {
                lines(path)
                    .iter()
                    .map(|line| line["payload"]["n"].clone())
                    .collect()
            })
            .collect()
    }

    #[tokio::test]
    async fn rotation_keeps_every_line_whole_and_in_order() {
        let files = files_after_twenty_events(json!({"rotate_at": "300B"})).await;
        assert!(files.len() > 3);
        assert_eq!(files.concat(), (0..20).collect::<Vec<_>>());
    }

    #[tokio::test]
    async fn keep_removes_the_oldest_files() {
        let files = files_after_twenty_events(json!({"rotate_at": 300, "keep": 2})).await;
        assert_eq!(files.len(), 3);
        assert_eq!(files.concat(), (12..20).collect::<Vec<_>>());
    }

    #[tokio::test]
    async fn a_torn_line_is_removed_and_a_whole_one_is_kept() {
        for (left, kept) in [
            ("{\"hook\":\"a\"}\n{\"hook\":\"b\",\"pay", 1),
            ("{\"hook\":\"a\"}", 1),
            ("{\"ho", 0),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("events.jsonl");
            fs::write(&path, left).unwrap();
            Harness::new(plugin())
                .data_dir(folder.path())
                .gap("queue_full", Some(3))
                .await
                .unwrap();
            let lines = lines(&path);
            assert_eq!(
                (lines.len(), &lines[kept]["gap"]["count"]),
                (kept + 1, &json!(3)),
                "{left}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_unwritable_file_holds_the_event_and_is_reported() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events.jsonl");
        fs::create_dir(&path).unwrap();
        let harness = Harness::new(plugin()).data_dir(folder.path());
        let repair = async {
            tokio::time::sleep(Duration::from_secs(30)).await;
            assert!(harness.problem().unwrap().contains("cannot write"));
            fs::remove_dir(&path).unwrap();
        };
        let (observed, ()) = tokio::join!(harness.observe("on_session_start", "{}"), repair);
        observed.unwrap();
        assert_eq!((lines(&path).len(), harness.problem()), (1, None));
    }
}
