//! The user service that keeps the broker running: a systemd unit, or a launchd agent on macOS.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use hookwire_sdk::Home;
use serde_json::Value;

use super::say;
use crate::hermes::{Hermes, replace_file};

const UNIT: &str = "hookwire.service";
const LABEL: &str = "hookwire.broker";

#[derive(Clone, Copy)]
enum Manager {
    Systemd,
    Launchd,
}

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
    pub(super) fn for_user(home: &Home, hermes: &Hermes) -> Result<Self> {
        let user_home =
            std::env::home_dir().context("this user has no home folder; pass --no-service")?;
        let (manager, file) = if cfg!(target_os = "macos") {
            (
                Manager::Launchd,
                user_home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
            )
        } else {
            let folder = std::env::var_os("XDG_CONFIG_HOME")
                .map(PathBuf::from)
                .filter(|it| it.is_absolute());
            (
                Manager::Systemd,
                folder
                    .unwrap_or_else(|| user_home.join(".config"))
                    .join("systemd/user")
                    .join(UNIT),
            )
        };
        let text = |path: &Path| path.display().to_string();
        Ok(Self {
            manager,
            file,
            signature: format!(
                "Written by `hookwire setup` ({}).",
                crate::digest_id(&[text(home.path())])
            ),
            program: text(&std::env::current_exe()?),
            // A service has no login shell, and plugins must find the programs that they find now.
            environment: [
                ("HOOKWIRE_HOME", text(home.path())),
                ("HERMES_HOME", text(&std::path::absolute(&hermes.root)?)),
                ("PATH", std::env::var("PATH").unwrap_or_default()),
            ],
            log_file: text(&home.path().join("broker.log")),
        })
    }

    pub(super) fn file(&self) -> &Path {
        &self.file
    }

    pub(super) fn is_ours(&self) -> bool {
        fs::read_to_string(&self.file).is_ok_and(|text| text.contains(&self.signature))
    }

    /// One that the user wrote, or that serves another home, is never overwritten.
    fn is_foreign(&self) -> bool {
        self.file.exists() && !self.is_ours()
    }

    pub(super) fn describe_installing(&self) -> String {
        match self.is_foreign() {
            true => format!(
                "Keep the service {} as it is, and enable it.",
                self.file.display()
            ),
            false => format!("Install the user service {}.", self.file.display()),
        }
    }

    pub(super) fn log(&self) -> String {
        match self.manager {
            Manager::Systemd => "`journalctl --user -u hookwire`".to_owned(),
            Manager::Launchd => self.log_file.clone(),
        }
    }

    pub(super) fn check_manager(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => run("systemctl", &["--user", "show-environment"]),
            Manager::Launchd => run("launchctl", &["print", &launchd_domain()]),
        }
        .context("this user has no service manager; pass --no-service to do without one")
    }

    /// Only one broker can use a home, so `start` is false while one is running.
    pub(super) fn install(&self, start: bool) -> Result<()> {
        if !self.is_foreign() {
            self.file
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .context("cannot create the service's folder")?;
            replace_file(&self.file, &self.definition())?;
        }
        match self.manager {
            Manager::Systemd => {
                run("systemctl", &["--user", "daemon-reload"])?;
                let now = if start { &["--now"][..] } else { &[] };
                run("systemctl", &[&["--user", "enable"], now, &[UNIT]].concat())?;
                say(
                    "To keep the broker running while you are logged out, run `loginctl enable-linger`.",
                )?;
            }
            Manager::Launchd if start => {
                self.unload_agent()?;
                run(
                    "launchctl",
                    &["bootstrap", &launchd_domain(), &self.file.to_string_lossy()],
                )?;
            }
            Manager::Launchd => {}
        }
        say(if start {
            "The service is started."
        } else {
            "The service starts at login. The running broker stays."
        })
    }

    pub(super) fn remove(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => run("systemctl", &["--user", "disable", "--now", UNIT])?,
            Manager::Launchd => self.unload_agent()?,
        }
        fs::remove_file(&self.file)
            .with_context(|| format!("cannot remove {}", self.file.display()))?;
        match self.manager {
            Manager::Systemd => run("systemctl", &["--user", "daemon-reload"]),
            Manager::Launchd => Ok(()),
        }
    }

    fn unload_agent(&self) -> Result<()> {
        let agent = format!("{}/{LABEL}", launchd_domain());
        let is_loaded = run("launchctl", &["print", &agent]).is_ok();
        if is_loaded {
            run("launchctl", &["bootout", &agent])
        } else {
            Ok(())
        }
    }

    fn definition(&self) -> String {
        match self.manager {
            Manager::Systemd => self.systemd_unit(),
            Manager::Launchd => self.launchd_plist(),
        }
    }

    fn systemd_unit(&self) -> String {
        // systemd reads a JSON string's escapes, and expands what follows a percent sign.
        let quote = |text: &str| Value::from(text.replace('%', "%%")).to_string();
        let variable = |(name, value): &(&str, String)| {
            format!("Environment={}\n", quote(&format!("{name}={value}")))
        };
        format!(
            include_str!("hookwire.service"),
            signature = self.signature,
            program = quote(&self.program),
            environment = self.environment.iter().map(variable).collect::<String>(),
        )
    }

    fn launchd_plist(&self) -> String {
        let variables = maud::html! { @for (name, value) in &self.environment { key { (name) } string { (value) } } };
        let escape = |text: &str| maud::html! { (text) }.into_string();
        format!(
            include_str!("hookwire.plist"),
            signature = self.signature,
            label = LABEL,
            program = escape(&self.program),
            environment = variables.into_string(),
            log = escape(&self.log_file),
        )
    }
}

fn launchd_domain() -> String {
    format!("gui/{}", rustix::process::getuid().as_raw())
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let command = format!("`{program} {}`", arguments.join(" "));
    let output = Command::new(program)
        .args(arguments)
        .output()
        .with_context(|| format!("cannot run {command}"))?;
    ensure!(
        output.status.success(),
        "{command} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{io::Write, process::Stdio};

    use super::*;

    #[test]
    fn the_launchd_agent_is_a_property_list_that_keeps_any_path_as_text() {
        let home = Home::at("/Users/a & <b>/.hookwire").unwrap();
        let service =
            Service::for_user(&home, &Hermes::find(Some("/h".into()), &Default::default()))
                .unwrap();
        let to_json = "import json, plistlib, sys; print(json.dumps(plistlib.loads(sys.stdin.buffer.read())))";
        let mut python = Command::new("python3")
            .args(["-c", to_json])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        python
            .stdin
            .take()
            .unwrap()
            .write_all(service.launchd_plist().as_bytes())
            .unwrap();
        let plist: Value =
            serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(
            plist["EnvironmentVariables"]["HOOKWIRE_HOME"],
            "/Users/a & <b>/.hookwire"
        );
        assert_eq!(
            plist["ProgramArguments"],
            serde_json::json!([service.program, "serve"])
        );
        assert_eq!(
            (&plist["Label"], &plist["KeepAlive"]),
            (&LABEL.into(), &true.into())
        );
    }
}
