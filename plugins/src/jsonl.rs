//! `jsonl`: appends each event and gap to an event file, and rotates it by size.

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

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    path: PathBuf,
    rotate_at: ByteSize,
    /// How many rotated files to keep. All, by default: this may be somebody's audit trail.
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

/// Returns only once the line is in the file. Until then the backlog waits in the broker, which accounts for it.
async fn record(profile: &Profile, line: &str) -> Result<()> {
    let config: Config = profile.config()?;
    let path = profile.data_dir().join(&config.path);
    while let Err(error) = append(&path, line, &config) {
        profile.report_problem(Some(&format!("cannot write {}: {error}", path.display())));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    profile.report_problem(None);
    Ok(())
}

/// Opens the file anew for each line, under a lock, so that it may be moved, deleted or shared by several processes.
fn append(path: &Path, line: &str, config: &Config) -> io::Result<()> {
    loop {
        let mut file = open(path)?;
        file.lock()?;
        let opened = file.metadata()?;
        if !fs::metadata(path).is_ok_and(|named| named.ino() == opened.ino()) {
            continue;
        }
        let length = end_last_line(&file, opened.len())?;
        if length == 0 || length + line.len() as u64 <= config.rotate_at.as_u64() {
            return file.write_all(line.as_bytes());
        }
        rotate(path, config.keep)?;
    }
}

fn open(path: &Path) -> io::Result<File> {
    let open = || {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
    };
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            Home::create_private(folder).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}

/// Makes the file end with a whole line, and returns its length.
fn end_last_line(mut file: &File, length: u64) -> io::Result<u64> {
    let (mut start, mut tail) = (length, Vec::new());
    while start > 0 && !tail.contains(&b'\n') {
        start = start.saturating_sub(tail.len() as u64 * 15 + 1);
        tail.resize((length - start) as usize, 0);
        file.read_exact_at(&mut tail, start)?;
    }
    let unended = tail
        .rsplit(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    if unended.is_empty() {
        return Ok(length);
    }
    // Half of one of our own lines, left by a crash or a full disk, was never acknowledged and will come again.
    let is_ours = [&b"{\"hook\":"[..], b"{\"gap\":"]
        .iter()
        .any(|ours| ours.iter().zip(unended).all(|(a, b)| a == b));
    if is_ours && event_file::read_line(unended).is_err() {
        let whole = length - unended.len() as u64;
        return file.set_len(whole).map(|()| whole);
    }
    file.write_all(b"\n").map(|()| length + 1)
}

/// Renames `events.jsonl` to `events.000001.jsonl`, or the next number, so that the files sort oldest first.
fn rotate(path: &Path, keep: Option<NonZeroUsize>) -> io::Result<()> {
    let stem = format!("{}.", path.file_stem().unwrap_or_default().display());
    let extension = path
        .extension()
        .map(|extension| format!(".{}", extension.display()))
        .unwrap_or_default();
    let numbered = |number: u64| path.with_file_name(format!("{stem}{number:06}{extension}"));

    let mut numbers = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(path))? {
        let sibling = entry?.path();
        let digits = sibling
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix(&stem)?.strip_suffix(&extension));
        numbers.extend(
            digits
                .and_then(|digits| digits.parse().ok())
                .filter(|&number| numbered(number) == sibling),
        );
    }
    numbers.sort_unstable();
    fs::rename(
        path,
        numbered(
            numbers
                .last()
                .map_or(1, |last: &u64| last.saturating_add(1)),
        ),
    )?;
    let surplus = keep.map_or(0, |keep| (numbers.len() + 1).saturating_sub(keep.get()));
    numbers[..surplus]
        .iter()
        .try_for_each(|&number| fs::remove_file(numbered(number)))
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
        let mend = async {
            tokio::time::sleep(Duration::from_secs(30)).await;
            assert!(harness.problem().unwrap().contains("cannot write"));
            fs::remove_dir(&path).unwrap();
        };
        tokio::join!(harness.observe("on_session_start", "{}"), mend)
            .0
            .unwrap();
        assert_eq!((lines(&path).len(), harness.problem()), (1, None));
    }
}
