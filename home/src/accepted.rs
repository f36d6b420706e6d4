//! The last configurations that a broker has accepted, for `rollback` and `serve --last-good`.
//!
//! Each is a copy of `hookwire.yaml` in `data/configs.v1/NUMBER.yaml`, and the highest number is the
//! newest. A copy has its placeholders unfilled, so it holds no secret that the file did not.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    time::SystemTime,
};

use tempfile::NamedTempFile;

use crate::Home;

const KEPT: usize = 10;

/// One configuration that a broker has run.
pub struct Accepted {
    /// Where the copy is.
    pub path: PathBuf,
    /// The text of the configuration.
    pub text: String,
    /// When the broker accepted it.
    pub time: SystemTime,
    number: u64,
}

/// Returns the folder of the copies.
pub fn folder(home: &Home) -> PathBuf {
    home.data_dir().join("configs.v1")
}

/// Returns the copies, with the newest first.
pub fn list(home: &Home) -> io::Result<Vec<Accepted>> {
    let entries = match fs::read_dir(folder(home)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut copies = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(".yaml"));
        if let Some(Ok(number)) = stem.map(str::parse) {
            match read(entry.path(), number) {
                // The broker has deleted the copy meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                copy => copies.push(copy?),
            }
        }
    }
    copies.sort_by_key(|copy| std::cmp::Reverse(copy.number));
    Ok(copies)
}

fn read(path: PathBuf, number: u64) -> io::Result<Accepted> {
    Ok(Accepted {
        // A damaged copy must not hide the others. It fails when it is loaded.
        text: String::from_utf8_lossy(&fs::read(&path)?).into_owned(),
        time: path.metadata()?.modified()?,
        path,
        number,
    })
}

/// Keeps `text` as the newest copy, unless it is that already, and deletes all but the last ten.
/// Returns the new copy's path if that copy has displaced another as the newest.
pub fn keep(home: &Home, text: &str) -> io::Result<Option<PathBuf>> {
    let earlier = list(home)?;
    if earlier.first().is_some_and(|newest| newest.text == text) {
        return Ok(None);
    }
    let number = earlier.first().map_or(1, |it| it.number.saturating_add(1));
    let path = write(home, &format!("{number:06}.yaml"), text.as_bytes())?;
    for old in earlier.iter().skip(KEPT - 1) {
        fs::remove_file(&old.path)?;
    }
    Ok((!earlier.is_empty()).then_some(path))
}

/// Writes a private file in the folder of the copies, whole or not at all, and returns its path.
pub fn write(home: &Home, name: &str, content: &[u8]) -> io::Result<PathBuf> {
    let folder = folder(home);
    Home::create_private(&folder)?;
    let mut file = NamedTempFile::new_in(&folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    let path = folder.join(name);
    file.persist(&path)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ten_are_kept_and_a_repeat_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(&folder).unwrap();
        write(&home, "replaced-1.yaml", b"no copy").unwrap();
        for number in 0..24 {
            keep(&home, &(number / 2).to_string()).unwrap();
        }
        let texts = list(&home).unwrap().into_iter().map(|copy| copy.text);
        assert!(texts.eq((2..12).rev().map(|number| number.to_string())));
    }
}
