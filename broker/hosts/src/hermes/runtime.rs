//! Learns from the `hermes` command how to run a script in Hermes's own Python.
//!
//! An update of Hermes may replace its Python, so the answer is looked up each time and never
//! stored.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::time::timeout;

use crate::process::last_line;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// How the last statement of a launcher's code begins. That statement starts Hermes's command line.
const LAUNCHER_ENTRY: &str = "runpy.run_module(";
/// The statements that take its place, and run the script that the first argument names.
const RUN_SCRIPT: &str = "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')";

/// Replaces this process with the Python of the Hermes whose command is at `hermes`. `arguments`
/// are a script and the script's own arguments. The function returns only if it fails.
///
/// The broker starts hosted plugins this way, so that a plugin keeps the id of the process that the
/// broker launched.
pub async fn exec_python(hermes: &Path, arguments: &[OsString]) -> Result<()> {
    let runtime = Runtime::find(hermes)
        .await
        .context("cannot find Hermes's Python; name an interpreter in `python`")?;
    let error = runtime.command().args(arguments).exec();
    Err(error).with_context(|| format!("cannot run Hermes's Python, {}", runtime.python.display()))
}

/// An interpreter, with the options that let a script import Hermes's modules.
pub(super) struct Runtime {
    python: PathBuf,
    options: Vec<String>,
}

impl Runtime {
    /// Finds the runtime behind a `hermes` command, which is one of three kinds of program.
    pub(super) async fn find(command: &Path) -> Result<Self> {
        // A script that pip wrote names its interpreter in its first line.
        let shebang = shebang_python(command)
            .with_context(|| format!("cannot read {}", command.display()))?;
        if let Some(python) = shebang {
            return Ok(Self::without_options(python));
        }

        // Hermes's own launcher prints how it would start Hermes.
        if let Ok(printed) = ask(command, "--print-runtime-command").await
            && let Some(runtime) = Self::from_launcher(&printed)
        {
            return Ok(runtime);
        }

        // Any other wrapper, such as an older installer's or a version manager's, leads to a
        // virtual environment.
        let version = ask(command, "--version").await?;
        match environment_python(&version) {
            Some(python) => Ok(Self::without_options(python)),
            None => bail!(
                "`{} --version` names no Python environment",
                command.display()
            ),
        }
    }

    pub(super) fn without_options(python: PathBuf) -> Self {
        Self {
            python,
            options: Vec::new(),
        }
    }

    /// Reads what a launcher prints: a JSON list of an interpreter, its options, and some code. The
    /// code selects Hermes's packages and then starts Hermes. Only the first part of it is kept.
    fn from_launcher(printed: &str) -> Option<Self> {
        let mut words: Vec<String> = printed
            .lines()
            .find_map(|line| serde_json::from_str(line).ok())?;
        let code = words.pop()?;
        let (select_packages, _) = code.rsplit_once(LAUNCHER_ENTRY)?;
        let (python, options) = words.split_first()?;

        let mut options = options.to_vec();
        options.push(format!("{select_packages}{RUN_SCRIPT}"));
        Some(Self {
            python: python.into(),
            options,
        })
    }

    /// Returns a command whose next argument must be the path of a script.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.python);
        command.args(&self.options);
        command
    }
}

/// Returns the program in the first line of `script`, if that program is a Python.
fn shebang_python(script: &Path) -> io::Result<Option<PathBuf>> {
    let mut start = Vec::new();
    File::open(script)?.take(4096).read_to_end(&mut start)?;

    if let Some(rest) = String::from_utf8_lossy(&start).strip_prefix("#!")
        && let Some(program) = rest.split_whitespace().next()
        && let Some(name) = Path::new(program).file_name()
        && name.to_string_lossy().starts_with("python")
    {
        return Ok(Some(program.into()));
    }
    Ok(None)
}

/// Finds the Python of a virtual environment, given the output of `hermes --version`.
///
/// The output names the folder of Hermes's modules. That folder is either an environment's
/// `site-packages`, or a checkout with an environment in it.
fn environment_python(version: &str) -> Option<PathBuf> {
    let modules = version.lines().find_map(|line| {
        line.strip_prefix("Install directory: ")
            .or_else(|| line.strip_prefix("Project: "))
    })?;
    let modules = Path::new(modules.trim());

    let mut environments = Vec::new();
    // The full path is `ENVIRONMENT/lib/pythonX.Y/site-packages`.
    if modules.ends_with("site-packages")
        && let Some(environment) = modules.ancestors().nth(3)
    {
        environments.push(environment.to_owned());
    }
    environments.push(modules.join("venv"));
    environments.push(modules.join(".venv"));

    environments
        .iter()
        .map(|environment| environment.join("bin/python"))
        .find(|python| python.is_file())
}

/// Runs `command` with one flag, and returns what it prints.
async fn ask(command: &Path, flag: &str) -> Result<String> {
    let command_line = format!("`{} {flag}`", command.display());
    let running = tokio::process::Command::new(command)
        .arg(flag)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let Ok(output) = timeout(ANSWER_TIMEOUT, running).await else {
        bail!("{command_line} did not end within {ANSWER_TIMEOUT:?}");
    };
    let output = output.with_context(|| format!("cannot run {command_line}"))?;

    if !output.status.success() {
        let cause = last_line(&output.stderr).unwrap_or_else(|| "it printed nothing".to_owned());
        bail!("{command_line} failed ({}): {cause}", output.status);
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
