//! Reads `.env` files: for `env_from` in the format `plain`, and for the secrets that are masked.
//!
//! A value depends on nothing but the file: `$NAME` stays as it is. A line that cannot be
//! understood is skipped, and never costs the file's other variables.
//!
//! # Why not a library?
//!
//! The file belongs to the host, so we cannot ask for a stricter syntax than the host does.
//!
//! - dotenvy 0.15 refuses `A=two words` and `A="C:\dir"`. It also replaces `${NAME}` from this
//!   process's environment, which may hold another profile's secrets, and it reads `A=pa$word` as
//!   `pa`. It has no option against either.
//! - dotenv-parser 0.1 refuses the whole file for `A=two words` or for one stray line, and it reads
//!   `A=a#b` as `a`.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::limited_file::{MAX_SECRET_MIB, read_limited};

type Environment = BTreeMap<String, String>;

/// The `.env` file with a profile's secrets, which the host may change at any time.
pub struct SecretsFile {
    path: PathBuf,
    /// The file's state when it was last read, if it has been read.
    read_at: Option<Stamp>,
}

/// A file's inode, its size and the time of its last change, or else why those are unknown.
type Stamp = Result<(u64, u64, i64, i64), io::ErrorKind>;

impl SecretsFile {
    /// Names the file, without reading it.
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            read_at: None,
        }
    }

    /// Returns the file's variables, unless the file is as it was at the last call. An error is a
    /// warning for the operator.
    pub fn read_if_changed(&mut self) -> Option<Result<Environment, String>> {
        let file = fs::metadata(&self.path).map_err(|error| error.kind());
        let is_special = file.as_ref().is_ok_and(|file| !file.is_file());
        let stamp = file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        if self.read_at == Some(stamp) {
            return None;
        }
        let variables = if is_special {
            // Reading a pipe could hang, and would take the secrets away from the host.
            let shown = self.path.display();
            Err(io::Error::other(format!(
                "{shown} is not a regular file; make it one"
            )))
        } else {
            // The host ends a line at a lone carriage return too.
            read_text(&self.path).map(|text| parse(&text.replace('\r', "\n")))
        };
        // An error may pass without a change of the file.
        self.read_at = variables.is_ok().then_some(stamp);
        Some(variables.map_err(|error| {
            format!("the profile's secrets are not masked by their values: {error}")
        }))
    }
}

/// Returns every variable in the file at `path`. A missing file has none, since a profile need not
/// have such a file.
pub fn read_all(path: &Path) -> io::Result<Environment> {
    Ok(parse(&read_text(path)?))
}

/// Returns the text of the file at `path`, which is empty if there is no such file.
pub fn read_text(path: &Path) -> io::Result<String> {
    let shown = path.display();
    let bytes = match read_limited(path, MAX_SECRET_MIB) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
        Err(error) => return Err(io::Error::other(format!("cannot read {shown}: {error}"))),
    };

    // No variable can hold a NUL. A file that has one is most likely UTF-16.
    if bytes.contains(&0) {
        return Err(io::Error::other(format!(
            "{shown} is not UTF-8 text; save it as UTF-8"
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

/// Parses lines of the form `[export] NAME=VALUE`. If a name comes twice, its last value wins.
fn parse(text: &str) -> Environment {
    let mut variables = Environment::new();
    let mut rest = text.trim_start_matches('\u{feff}');
    while !rest.is_empty() {
        let (line, next_lines) = split_line(rest);
        let is_comment = line.trim_start().starts_with('#');
        let Some(equals) = line.find('=').filter(|_| !is_comment) else {
            rest = next_lines;
            continue;
        };

        // The value is taken even if the name is wrong, so that the later lines of a quoted value
        // are not read as assignments.
        let (value, after_value) = take_value(&rest[equals + 1..]);
        let words: Vec<&str> = line[..equals].split_whitespace().collect();
        if let ["export", name] | [name] = words[..] {
            variables.insert(name.to_owned(), value);
        }
        rest = after_value;
    }
    variables
}

/// Returns the value with which `text` starts, and the lines that follow the value.
fn take_value(text: &str) -> (String, &str) {
    if let Some((value, after_quote)) = take_quoted(text.trim_start_matches([' ', '\t'])) {
        let (_rest_of_line, next_lines) = split_line(after_quote);
        return (value, next_lines);
    }

    // Without quotes, or with an unclosed one, the value ends with its line or at a comment. A `#`
    // starts a comment only after white space.
    let (mut value, next_lines) = split_line(text);
    for comment_start in [" #", "\t#"] {
        if let Some((before, _)) = value.split_once(comment_start) {
            value = before;
        }
    }
    (value.trim().to_owned(), next_lines)
}

/// Returns the quoted value with which `text` starts, and what follows the closing quote. The value
/// may span lines. Returns `None` if there is no opening quote, or no closing one.
fn take_quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters.next()?;
    if !matches!(quote, '"' | '\'') {
        return None;
    }

    let mut value = String::new();
    loop {
        match characters.next()? {
            character if character == quote => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                escaped if escaped == quote || escaped == '\\' => value.push(escaped),
                'n' if quote == '"' => value.push('\n'),
                't' if quote == '"' => value.push('\t'),
                other => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
}

/// Returns the first line of `text`, and the lines after it.
fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_secrets_is_read_again_only_after_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(".env");
        let mut file = SecretsFile::new(path.clone());
        let mut count = || Some(file.read_if_changed()?.unwrap().len());
        assert_eq!([count(), count()], [Some(0), None]);
        fs::write(&path, "# Keys\rA=1\rB=2").unwrap();
        assert_eq!([count(), count()], [Some(2), None]);
    }

    #[test]
    fn a_file_as_people_write_it_is_read() {
        let text = "\u{feff}A=old\n# B=commented\n\nexport A = two words # why\n\
                    B=\"x # \\\"y\\\"\\n\" # why\n\tC='$HOME\\n\nD=inside'\n\
                    not an assignment\nE=a#b=c\nF= # nothing\nG=\"unclosed";
        let wanted = [
            ("A", "two words"),
            ("B", "x # \"y\"\n"),
            ("C", "$HOME\\n\nD=inside"),
            ("E", "a#b=c"),
            ("F", ""),
            ("G", "\"unclosed"),
        ];
        assert_eq!(
            parse(text),
            wanted
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .into()
        );
    }
}
