//! Appends a line to an event file, and rotates the file. No line is ever left torn, split between
//! two files, or mixed with another process's line.

use std::{
    fs::{self, File},
    io::{self, Write},
    num::NonZeroUsize,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use hookwire_sdk::{Home, event_file};

use super::Config;

/// How the lines that this plugin writes begin.
const LINE_STARTS: [&[u8]; 2] = [b"{\"hook\":", b"{\"gap\":"];

/// Appends one line. The file is opened anew and locked for each line, so that it may be moved,
/// deleted, or shared by several processes.
pub(super) fn append(path: &Path, line: &str, config: &Config) -> io::Result<()> {
    loop {
        let file = open(path)?;
        file.lock()?;

        // Another process may have rotated the file while this one waited for the lock.
        let opened = file.metadata()?;
        match fs::metadata(path) {
            Ok(named) if (named.dev(), named.ino()) == (opened.dev(), opened.ino()) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => continue,
        }

        // An empty file takes any line, or a very long line would rotate files for ever.
        let length = repair_last_line(&file, opened.len())?;
        if length == 0 || length + line.len() as u64 <= config.rotate_at.as_u64() {
            return write_whole(&file, length, line);
        }
        rotate(path, config.keep)?;
    }
}

/// Writes a line after the file's `length` bytes. A full disk may take a part of the line, and that
/// part is removed again.
fn write_whole(mut file: &File, length: u64, line: &str) -> io::Result<()> {
    let written = file.write_all(line.as_bytes());
    if written.is_err() {
        // If this fails too, the next line's `repair_last_line` removes the part.
        let _ = file.set_len(length);
    }
    written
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
