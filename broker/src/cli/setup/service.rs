//! The user service that keeps the broker running: a systemd unit, or a launchd agent on macOS.
//!
//! A service file that the user wrote, or that serves another home, is never overwritten or
//! removed.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hookwire_core::id;
use hookwire_home::Home;
use hookwire_hosts::{Host, replace_file};
use maud::html;
use serde_json::Value;

use crate::cli::output::say;

const SYSTEMD_UNIT: &str = "hookwire.service";
const LAUNCHD_LABEL: &str = "hookwire.broker";

#[derive(Clone, Copy, PartialEq)]
enum Manager {
    Systemd,
    Launchd,
}

impl Manager {
    /// Returns where this manager looks for the definition of our service.
    fn service_file(self) -> Result<PathBuf> {
        let user_home =
            env::home_dir().context("this user has no home folder; pass --no-service")?;
        if self == Self::Launchd {
            return Ok(user_home.join(format!("Library/LaunchAgents/{LAUNCHD_LABEL}.plist")));
        }
        let config_home = match env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
            Some(folder) if folder.is_absolute() => folder,
            _ => user_home.join(".config"),
        };
        Ok(config_home.join("systemd/user").join(SYSTEMD_UNIT))
    }
}

/// The service for one home, which may or may not be installed.
pub(super) struct Service {
    manager: Manager,
    file: PathBuf,
    /// Marks the file as one that `setup` wrote for this home.
    signature: String,
    program: String,
    environment: [(&'static str, String); 3],
    /// Where launchd puts the broker's log.
    log_file: String,
}

impl Service {
    pub(super) fn for_user(home: &Home, host: &dyn Host) -> Result<Self> {
        let manager = if cfg!(target_os = "macos") {
            Manager::Launchd
        } else {
            Manager::Systemd
        };
        let text = |path: &Path| path.display().to_string();
        let home_id = id::derived(&[text(home.path())]);
        let host_home = std::path::absolute(host.home())?;

        Ok(Self {
            manager,
            file: manager.service_file()?,
            signature: format!("Written by `hookwire setup` ({home_id})."),
            program: text(&env::current_exe()?),
            // A service has no login shell, and plugins must find the programs that they find now.
            environment: [
                ("HOOKWIRE_HOME", text(home.path())),
                (host.names().home_variable, text(&host_home)),
                ("PATH", env::var("PATH").unwrap_or_default()),
            ],
            log_file: text(&home.path().join("broker.log")),
        })
    }

    pub(super) fn file(&self) -> &Path {
        &self.file
    }

    /// Whether the service's file exists, and `setup` wrote it for this home.
    pub(super) fn is_ours(&self) -> bool {
        fs::read_to_string(&self.file).is_ok_and(|text| text.contains(&self.signature))
    }

    fn is_foreign(&self) -> bool {
        self.file.exists() && !self.is_ours()
    }

    /// Says what installing the service will do.
    pub(super) fn describe_installing(&self) -> String {
        let file = self.file.display();
        if self.is_foreign() {
            format!("Keep the service {file} as it is, and enable it.")
        } else {
            format!("Install the user service {file}.")
        }
    }

    /// Says where the user can read the broker's log.
    pub(super) fn log(&self) -> String {
        match self.manager {
            Manager::Systemd => "`journalctl --user -u hookwire`".to_owned(),
            Manager::Launchd => self.log_file.clone(),
        }
    }

    /// Fails if the service manager cannot be reached, as in most containers.
    pub(super) fn check_manager(&self) -> Result<()> {
        let reached = match self.manager {
            Manager::Systemd => run("systemctl", &["--user", "show-environment"]),
            Manager::Launchd => run("launchctl", &["print", &launchd_domain()]),
        };
        reached.context("this user has no service manager; pass --no-service to do without one")
    }

    pub(super) fn install_and_start(&self) -> Result<()> {
        self.write_file()?;
        match self.manager {
            Manager::Systemd => enable_systemd_unit(&["--user", "enable", "--now", SYSTEMD_UNIT])?,
            Manager::Launchd => {
                // launchd refuses to load an agent that is loaded already.
                unload_launchd_agent()?;
                let file = self.file.to_string_lossy();
                run("launchctl", &["bootstrap", &launchd_domain(), &file])?;
            }
        }
        Ok(say!("The service is started.")?)
    }

    /// Installs the service without starting it, because a broker is running already.
    pub(super) fn install_for_next_login(&self) -> Result<()> {
        self.write_file()?;
        // launchd needs no call, since it loads every agent's file at login.
        if self.manager == Manager::Systemd {
            enable_systemd_unit(&["--user", "enable", SYSTEMD_UNIT])?;
        }
        say!("The service starts at login. The running broker stays.")?;
        Ok(())
    }

    /// Stops the service and removes its file.
    pub(super) fn remove(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => run("systemctl", &["--user", "disable", "--now", SYSTEMD_UNIT])?,
            Manager::Launchd => unload_launchd_agent()?,
        }
        fs::remove_file(&self.file)
            .with_context(|| format!("cannot remove {}", self.file.display()))?;
        if self.manager == Manager::Systemd {
            run("systemctl", &["--user", "daemon-reload"])?;
        }
        Ok(())
    }

    fn write_file(&self) -> Result<()> {
        if self.is_foreign() {
            return Ok(());
        }
        if let Some(folder) = self.file.parent() {
            fs::create_dir_all(folder).context("cannot create the service's folder")?;
        }
        let definition = match self.manager {
            Manager::Systemd => self.systemd_unit(),
            Manager::Launchd => self.launchd_plist(),
        };
        replace_file(&self.file, &definition)
    }

    fn systemd_unit(&self) -> String {
        // systemd reads a JSON string's escapes, and expands whatever follows a percent sign.
        let quote = |text: &str| Value::from(text.replace('%', "%%")).to_string();
        let mut environment = String::new();
        for (name, value) in &self.environment {
            environment += &format!("Environment={}\n", quote(&format!("{name}={value}")));
        }
        format!(
            include_str!("hookwire.service"),
            signature = self.signature,
            program = quote(&self.program),
            environment = environment,
        )
    }

    fn launchd_plist(&self) -> String {
        // A property list is XML, for which HTML's escapes are right too.
        let escape = |text: &str| html! { (text) }.into_string();
        let environment = html! {
            @for (name, value) in &self.environment {
                key { (name) }
                string { (value) }
            }
        };
        format!(
            include_str!("hookwire.plist"),
            signature = self.signature,
            label = LAUNCHD_LABEL,
            program = escape(&self.program),
            environment = environment.into_string(),
            log = escape(&self.log_file),
        )
    }
}

/// Has systemd read the new unit, and then runs `systemctl` with `arguments`.
fn enable_systemd_unit(arguments: &[&str]) -> Result<()> {
    run("systemctl", &["--user", "daemon-reload"])?;
    run("systemctl", arguments)?;
    say!("To keep the broker running while you are logged out, run `loginctl enable-linger`.")?;
    Ok(())
}

fn unload_launchd_agent() -> Result<()> {
    let agent = format!("{}/{LAUNCHD_LABEL}", launchd_domain());
    let is_loaded = run("launchctl", &["print", &agent]).is_ok();
    if is_loaded {
        run("launchctl", &["bootout", &agent])?;
    }
    Ok(())
}

fn launchd_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

/// Runs a program to its end. If the program fails, the error has what it printed.
fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let command_line = format!("`{program} {}`", arguments.join(" "));
    let output = Command::new(program)
        .args(arguments)
        .output()
        .with_context(|| format!("cannot run {command_line}"))?;
    ensure!(
        output.status.success(),
        "{command_line} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Stdio};

    use serde_json::json;

    use super::*;
    use crate::hosts;

    /// Reads a property list with Python's parser, which shares no code with our template.
    fn parse_plist(text: &str) -> Value {
        let to_json = "import json, plistlib, sys; \
                       print(json.dumps(plistlib.loads(sys.stdin.buffer.read())))";
        let mut python = Command::new("python3")
            .args(["-c", to_json])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let input = python.stdin.as_mut().unwrap();
        input.write_all(text.as_bytes()).unwrap();
        serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn the_launchd_agent_is_a_property_list_that_keeps_any_path_as_text() {
        let home = Home::at("/Users/a & <b>/.hookwire").unwrap();
        let service = Service::for_user(&home, hosts::find(None).as_ref()).unwrap();

        let plist = parse_plist(&service.launchd_plist());
        assert_eq!(
            plist["EnvironmentVariables"]["HOOKWIRE_HOME"],
            "/Users/a & <b>/.hookwire"
        );
        assert_eq!(plist["ProgramArguments"], json!([service.program, "serve"]));
        assert_eq!(plist["Label"], LAUNCHD_LABEL);
        assert_eq!(plist["KeepAlive"], true);
    }
}
