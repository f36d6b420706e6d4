//! Fetches a plugin's files from a folder or a git repository. None of the plugin's code runs.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Component, Path},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_config::Manifest;
use url::Url;

use crate::cli::project;

/// Puts the files of `source` in the new folder `target`. Returns the value of the key `source`: the
/// folder, or else the URL with the commit after a `#`.
pub(super) fn fetch(source: &str, within: &Path, target: &Path) -> Result<String> {
    let folder = Path::new(source);
    let is_bare_repository = folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    if folder.is_dir() && !is_bare_repository {
        // A wrong folder, such as the user's home, may take very long to copy.
        check_has_manifest(&folder.join(within), source)?;
        let folder = folder.canonicalize()?;
        copy(&folder, target).with_context(|| format!("cannot copy {}", folder.display()))?;
        return Ok(folder.display().to_string());
    }
    if !is_bare_repository && !source.contains(':') {
        bail!(
            "`{source}` is no folder; give the plugin's folder, or a git URL such as file:///PATH#TAG"
        );
    }

    let (url, revision) = source.split_once('#').unwrap_or((source, "HEAD"));
    let shown = without_credentials(url);
    let commit = clone(url, revision, target).with_context(|| format!("cannot fetch {shown}"))?;
    check_has_manifest(&target.join(within), &shown)?;
    Ok(format!("{shown}#{commit}"))
}

/// Fails if a symbolic link leads out of the copy, since what it names could change afterwards.
pub(super) fn check_links(copy: &Path) -> Result<()> {
    for entry in ignore::WalkBuilder::new(copy)
        .standard_filters(false)
        .build()
    {
        let entry = entry?;
        if !entry.path_is_symlink() {
            continue;
        }
        let target = fs::read_link(entry.path())?;
        let steps_up = target.components().filter(|it| *it == Component::ParentDir);
        ensure!(
            target.is_relative() && steps_up.count() < entry.depth(),
            "`{}` is a link that leads out of the plugin's files; put the file itself in its place",
            entry.path().strip_prefix(copy)?.display()
        );
    }
    Ok(())
}

fn check_has_manifest(folder: &Path, source: &str) -> Result<()> {
    ensure!(
        folder.join(Manifest::FILE).is_file(),
        "{source} has no {}; if the plugin is in a folder of its own there, name that with --path",
        Manifest::FILE
    );
    Ok(())
}

/// Copies what a commit of the folder would hold. What was built is left out, because it often
/// works only at the path where it was built.
fn copy(folder: &Path, target: &Path) -> Result<()> {
    // The folder may hold hookwire's home, and so the copy itself.
    let mut entries = Vec::new();
    for entry in project::walk(folder).hidden(false).build() {
        entries.push(entry?);
    }
    for entry in entries {
        let copy = target.join(entry.path().strip_prefix(folder)?);
        match entry.file_type() {
            Some(kind) if kind.is_dir() => fs::create_dir_all(copy)?,
            Some(kind) if kind.is_symlink() => symlink(fs::read_link(entry.path())?, copy)?,
            Some(kind) if kind.is_file() => drop(fs::copy(entry.path(), copy)?),
            // A socket or a pipe is no part of a project.
            _ => {}
        }
    }
    Ok(())
}

/// Returns the id of the commit that is checked out.
fn clone(url: &str, revision: &str, target: &Path) -> Result<String> {
    let mut cloning = git();
    cloning.args(["clone", "--quiet", "--no-checkout", "--", url]);
    output_of(cloning.arg(target))?;

    let in_clone = |arguments: &[&str]| output_of(git().current_dir(target).args(arguments));
    let find = |name: &str| {
        let commit = format!("{name}^{{commit}}");
        in_clone(&[
            "rev-parse",
            "--quiet",
            "--verify",
            "--end-of-options",
            &commit,
        ])
    };
    // A clone knows every branch but the default one only under the remote's name.
    let Ok(commit) = find(revision).or_else(|_| find(&format!("origin/{revision}"))) else {
        bail!("it has no branch, tag or commit `{revision}`; name one after a `#`");
    };
    in_clone(&["checkout", "--quiet", "--detach", &commit])?;
    // The repository's settings have the URL, with any password in it.
    fs::remove_dir_all(target.join(".git"))?;
    Ok(commit)
}

fn git() -> Command {
    let mut git = Command::new("git");
    // These are set within git's own hooks, and would name the user's repository.
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(variable);
    }
    git
}

fn output_of(git: &mut Command) -> Result<String> {
    // Standard input has the answer to our own question. git asks for a password on the terminal.
    let output = git.stdin(Stdio::null()).output();
    let output = output.context("cannot run git; install it")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn without_credentials(address: &str) -> String {
    let Ok(mut url) = Url::parse(address) else {
        return address.to_owned();
    };
    // Over SSH the name is no secret, but elsewhere a token may stand in its place.
    let name = if url.scheme() == "ssh" {
        url.username().to_owned()
    } else {
        String::new()
    };
    match url.set_password(None).and(url.set_username(&name)) {
        Ok(()) => url.into(),
        // Such a URL has no host, and so no credentials.
        Err(()) => address.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_left_out_of_the_url_that_is_kept() {
        for (given, kept) in [
            (
                "https://me:secret@git.example/a.git",
                "https://git.example/a.git",
            ),
            (
                "https://secret@git.example/a.git",
                "https://git.example/a.git",
            ),
            (
                "ssh://git:secret@git.example/a.git",
                "ssh://git@git.example/a.git",
            ),
            ("git@git.example:a.git", "git@git.example:a.git"),
        ] {
            assert_eq!(without_credentials(given), kept);
        }
    }
}
