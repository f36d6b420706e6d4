//! Finds the `hermes` command, and learns from it how to run a script in Hermes's own Python.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use hookwire_sdk::Home;
use rustix::fs::{Access, access};
use tokio::time::timeout;

use super::Hermes;
use crate::Environment;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// How the last statement of a launcher's code begins. That statement starts Hermes's command line.
const LAUNCHER_ENTRY: &str = "runpy.run_module(";

impl Hermes {
    /// The `hermes` on PATH; or else the one last given as `--hermes`, the one beside us, or the installer's.
    pub(crate) fn command(&self, environment: &Environment) -> Option<PathBuf> {
        let on_path = environment
            .get("PATH")
            .into_iter()
            .flat_map(std::env::split_paths)
            .map(|it| it.join("hermes"));
        let remembered = Home::from_env()
            .and_then(|home| fs::read_link(remembered_link(&home)))
            .ok();
        let beside_us = std::env::current_exe()
            .ok()
            .map(|us| us.with_file_name("hermes"));
        let installed = ["venv", ".venv"]
            .map(|venv| self.root.join("hermes-agent").join(venv).join("bin/hermes"));
        let launcher = environment
            .get("HOME")
            .map(|home| Path::new(home).join(".local/bin/hermes"));
        let mut candidates = on_path
            .chain(remembered)
            .chain(beside_us)
            .chain(installed)
            .chain(launcher);
        candidates
            .find(|it| it.is_absolute() && it.is_file() && access(it, Access::EXEC_OK).is_ok())
    }
}

/// Keeps the value of `--hermes` for later commands, and for the broker, which runs hosted plugins in Hermes's Python.
pub(crate) fn remember_command(home: &Home, command: &Path) -> Result<()> {
    let link = remembered_link(home);
    super::files::remove_file(&link)?;
    let linked = Home::create_private(&home.data_dir())
        .and_then(|()| symlink(std::path::absolute(command)?, &link));
    linked.with_context(|| format!("cannot write {}", link.display()))
}

fn remembered_link(home: &Home) -> PathBuf {
    home.data_dir().join("hermes.command")
}

/// The words that, followed by a script's path, run that script with Hermes's modules importable.
pub(crate) struct Runtime {
    python: PathBuf,
    options: Vec<String>,
}

impl Runtime {
    /// An update of Hermes may change the answer, so it must not be kept.
    pub(crate) async fn of(command: &Path) -> Result<Self> {
        let plain = |python| Self {
            python,
            options: Vec::new(),
        };
        let named = shebang_python(command)
            .with_context(|| format!("cannot read {}", command.display()))?;
        if let Some(python) = named {
            return Ok(plain(python));
        }
        if let Some(runtime) = ask(command, "--print-runtime-command")
            .await
            .ok()
            .and_then(|it| Self::of_launcher(&it))
        {
            return Ok(runtime);
        }
        // Any other wrapper, such as an older installer's or a version manager's, leads to a virtual environment.
        let python = environment_python(&ask(command, "--version").await?);
        python.map(plain).with_context(|| {
            format!(
                "`{} --version` names no Python environment",
                command.display()
            )
        })
    }

    /// A launcher prints its interpreter, options, and code that selects Hermes's packages before it starts Hermes.
    fn of_launcher(printed: &str) -> Option<Self> {
        let mut words: Vec<String> = printed
            .lines()
            .find_map(|line| serde_json::from_str(line).ok())?;
        let code = words.pop()?;
        let (preparation, _) = code.rsplit_once(LAUNCHER_ENTRY)?;
        let (python, options) = words.split_first()?;
        let code = format!(
            "{preparation}sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
        );
        Some(Self {
            python: python.into(),
            options: [options, &[code]].concat(),
        })
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.python);
        command.args(&self.options);
        command
    }
}

/// The interpreter in the first line of a script that pip wrote.
fn shebang_python(script: &Path) -> io::Result<Option<PathBuf>> {
    let mut start = Vec::new();
    fs::File::open(script)?.take(4096).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let program = start
        .strip_prefix("#!")
        .and_then(|rest| rest.split_whitespace().next())
        .map(PathBuf::from);
    Ok(program.filter(|it| {
        it.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with("python"))
    }))
}

/// `hermes --version` names the folder of Hermes's modules: a checkout with an environment in it, or `site-packages`.
fn environment_python(version: &str) -> Option<PathBuf> {
    let folder = |line| {
        ["Install directory: ", "Project: "]
            .iter()
            .find_map(|label| str::strip_prefix(line, label))
    };
    let folder = Path::new(version.lines().find_map(folder)?.trim());
    let prefix = folder
        .ancestors()
        .nth(3)
        .filter(|_| folder.ends_with("site-packages"))
        .map(Path::to_owned);
    let prefixes = prefix
        .into_iter()
        .chain(["venv", ".venv"].map(|venv| folder.join(venv)));
    prefixes
        .map(|prefix| prefix.join("bin/python"))
        .find(|python| python.is_file())
}

async fn ask(command: &Path, flag: &str) -> Result<String> {
    let asked = format!("`{} {flag}`", command.display());
    let running = tokio::process::Command::new(command)
        .arg(flag)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = timeout(ANSWER_TIMEOUT, running).await;
    let output = output.map_err(|_| anyhow!("{asked} did not end within {ANSWER_TIMEOUT:?}"))?;
    let output = output.with_context(|| format!("cannot run {asked}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let last_words = errors
        .trim_end()
        .lines()
        .last()
        .unwrap_or("it printed nothing");
    ensure!(
        output.status.success(),
        "{asked} failed ({}): {last_words}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
