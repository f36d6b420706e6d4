//! `env_from`: some of the variables in a `.env` file.
//!
//! The crates for these files refuse lines that Hermes accepts, and fill in `$NAME` from this process's environment, which
//! may hold another profile's secrets.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use wildmatch::WildMatch;

use super::{
    Environment, Template,
    reader::{Entry, Reader, get},
};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, PartialEq)]
pub(crate) struct EnvFile {
    pub(crate) path: Template,
    keys: Vec<WildMatch>,
}

impl EnvFile {
    pub(super) fn configured(reader: &Reader, entry: Entry) -> Option<Self> {
        let keys = reader.record(entry.value, &["file", "keys"]);
        let globs = get(&keys, "keys", |node| Some(reader.list(node))).unwrap_or_default();
        if globs.is_empty() || !keys.contains_key("file") {
            return reader.mistake(
                entry.key,
                r#"name a file and its keys, as in `{file: "{profile_home}/.env", keys: ["MY_*"]}`"#,
            );
        }
        let globs = globs
            .iter()
            .filter_map(|node| reader.text(node))
            .map(|glob| WildMatch::new(&glob))
            .collect();
        Some(Self {
            path: get(&keys, "file", |node| reader.template(node))?
                .expand_tilde(reader.environment),
            keys: globs,
        })
    }

    /// The wanted variables in the file at `path`. A profile need not have such a file.
    pub(crate) fn read(&self, path: &Path) -> io::Result<Environment> {
        let mut variables = Self::read_all(path)?;
        variables.retain(|name, _| self.keys.iter().any(|glob| glob.matches(name)));
        Ok(variables)
    }

    pub(crate) fn read_all(path: &Path) -> io::Result<Environment> {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                return Err(io::Error::other(format!(
                    "cannot read {}: {error}",
                    path.display()
                )));
            }
            Ok(_) if bytes.contains(&0) || bytes.len() as u64 == MAX_FILE_BYTES => {
                return Err(io::Error::other(format!(
                    "{} is not UTF-8 text of under 1 MiB; save it so",
                    path.display()
                )));
            }
            Ok(_) => {}
        }
        Ok(parse(
            &String::from_utf8_lossy(&bytes).replace("\r\n", "\n"),
        ))
    }
}

/// A line that assigns nothing is passed over, and the last value of a name wins.
fn parse(text: &str) -> Environment {
    let (mut rest, mut variables) = (text.trim_start_matches('\u{feff}'), Environment::new());
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let mut length = line.len();
        if let Some((name, value)) = line
            .split_once('=')
            .filter(|(name, _)| !name.trim_start().starts_with('#'))
        {
            let start = line.len() - value.trim_start_matches([' ', '\t']).len();
            let value = match quoted(&rest[start..]) {
                Some((value, after)) => {
                    length = rest.len() - after.split_once('\n').map_or(0, |(_, next)| next.len());
                    value
                }
                None => [" #", "\t#"]
                    .iter()
                    .fold(value, |value, mark| {
                        value.split(mark).next().unwrap_or(value)
                    })
                    .trim()
                    .to_owned(),
            };
            if let ["export", name] | [name] = name.split_whitespace().collect::<Vec<_>>()[..] {
                variables.insert(name.to_owned(), value);
            }
        }
        rest = &rest[length..];
    }
    variables
}

/// The quoted value that `text` starts with, which may span lines, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let (quote, mut value) = (
        characters
            .next()
            .filter(|first| matches!(first, '"' | '\''))?,
        String::new(),
    );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_write_it_is_read() {
        let text = "\u{feff}A=old\n# B=commented\n\nexport A = two words # why\nB=\"x # \\\"y\\\"\\n\" # why\n\tC='$HOME\\n\nD=inside'\n\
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
