//! `hookwire sdk`: writes this hookwire's SDK into a plugin's project.
//!
//! No registry has the SDKs, and a project that asked one for a package of our name might get a
//! stranger's. So the command carries their source, and a project takes its SDK from here.

use std::{
    borrow::Cow,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hookwire_hosts::hermes;
use include_dir::{Dir, include_dir};

use super::{Language, files_in, write_file};
use crate::cli::{output::say, project};

/// Links to the source of the SDKs. Through these, the command's package has those files too. A
/// `Cargo.toml` is linked with the ending `.in`, for the same reason as in a template.
static LINKED: Dir = include_dir!("$CARGO_MANIFEST_DIR/sdks");
/// The file by which a folder is known to be ours to replace.
const MARKER: &str = ".hookwire-sdk";

const AFTER_HELP: &str = "\
The SDK goes to the folder hookwire-sdk, or for Python to the package hookwire. Run the command
again after an upgrade of hookwire.

Example:
  hookwire sdk go";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(in crate::cli) struct Args {
    /// The project's language
    #[arg(value_enum)]
    language: Language,
}

/// The content of each file, by its path within the SDK's folder.
type Files = Vec<(PathBuf, Cow<'static, [u8]>)>;

pub(in crate::cli) fn run(args: Args) -> Result<()> {
    let (folder, files) = match args.language {
        Language::Rust => ("hookwire-sdk", linked("rust")),
        Language::Go => ("hookwire-sdk", linked("go")),
        Language::Typescript | Language::Node => ("hookwire-sdk", linked("typescript")),
        Language::Python => ("hookwire", python_package()?),
    };
    let folder = Path::new(folder);
    if folder.symlink_metadata().is_ok() {
        ensure!(
            folder.join(MARKER).is_file(),
            "./{} exists, and this command has not written it; move it away first",
            folder.display()
        );
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot replace ./{}", folder.display()))?;
    }
    write_file(&folder.join(MARKER), env!("CARGO_PKG_VERSION").as_bytes())?;
    for (path, content) in files {
        write_file(&folder.join(path), &content)?;
    }
    Ok(say!("Wrote the SDK to ./{}.", folder.display())?)
}

fn linked(language: &str) -> Files {
    let mut files = Files::new();
    for (path, content) in files_in(&LINKED, language) {
        let is_for_our_tests =
            path.to_string_lossy().ends_with("_test.go") || path.starts_with("internal/scripted");
        if !is_for_our_tests {
            files.push((path, content.into()));
        }
    }
    files
}

/// The Python SDK has a native module, so it is copied from where it is installed.
fn python_package() -> Result<Files> {
    let package = hermes::installed_packages().map(|folder| folder.join("hookwire"));
    let package = package.or_else(package_of_python3).context(
        "this hookwire was installed without its Python package, and `python3` has none; install \
         hookwire with `uv tool install ./sdk-python`, or from a wheel",
    )?;
    let mut files = Files::new();
    for entry in project::walk(&package).standard_filters(false).build() {
        let path = entry?.into_path();
        if path.is_file() {
            files.push((
                path.strip_prefix(&package)?.to_owned(),
                fs::read(&path)?.into(),
            ));
        }
    }
    Ok(files)
}

fn package_of_python3() -> Option<PathBuf> {
    let script = "import hookwire.testing; print(end=hookwire.__path__[0])";
    // In the project, Python would find the copy that is to be replaced.
    let mut python = Command::new("python3");
    let output = python.args(["-c", script]).current_dir("/").output().ok()?;
    let folder = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| folder.into())
}
