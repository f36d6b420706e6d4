//! The templates in `templates/`, and how each project is built, tested and run.

use super::Language;

pub(super) struct Template {
    /// The template's folder within `templates/`.
    pub(super) folder: &'static str,
    /// The shell commands that test the plugin. In a raw template they also build it, which is
    /// otherwise the job of the manifest's `install`.
    pub(super) steps: &'static [&'static str],
    /// The command line that runs the plugin. A word that starts with `./` is within the project.
    /// In a project on an SDK, this also builds the plugin, as `hookwire dev` needs.
    pub(super) command: &'static [&'static str],
}

impl Language {
    pub(super) fn template(self) -> Template {
        match self {
            Self::Rust => Template {
                folder: "sdk/rust",
                steps: &["cargo test --release"],
                command: &["cargo", "run", "--release", "--quiet"],
            },
            Self::Python => Template {
                folder: "sdk/python",
                steps: &["python3 -m unittest"],
                command: &["python3", "plugin.py"],
            },
            Self::Go => Template {
                folder: "sdk/go",
                steps: &["go test ./..."],
                command: &["go", "run", "."],
            },
            Self::Typescript | Self::Node => Template {
                folder: "sdk/typescript",
                steps: &["npm test"],
                command: &["npm", "start", "--silent"],
            },
        }
    }

    pub(super) fn raw_template(self) -> Template {
        match self {
            Self::Rust => Template {
                folder: "rust",
                steps: &["cargo build", "cargo test"],
                command: &["./target/debug/my-plugin"],
            },
            Self::Python => Template {
                folder: "python",
                steps: &[
                    "python3 -m venv .venv",
                    ".venv/bin/pip install -r requirements.txt",
                    ".venv/bin/python -m unittest",
                ],
                command: &["./.venv/bin/python", "./plugin.py"],
            },
            Self::Go => Template {
                folder: "go",
                steps: &["go build", "go test ./..."],
                command: &["./my-plugin"],
            },
            Self::Typescript | Self::Node => Template {
                folder: "node",
                steps: &["npm install", "npm test"],
                command: &["node", "./plugin.mjs"],
            },
        }
    }
}
