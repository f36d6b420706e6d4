//! `hookwire new`: writes a plugin's project from a folder in `templates/`.
//!
//! In a template, `my-plugin` stands for the plugin's name. A file whose name ends in `.in` is
//! written without that ending. Templates need the ending because Cargo would take a folder with a
//! `Cargo.toml` for another package.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_proto::{PLUGIN_CONTRACT, names};
use include_dir::{Dir, include_dir};
use serde_json::Value;

use super::output::say;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
const NAME_PLACEHOLDER: &str = "my-plugin";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire new no-force --lang python")]
pub(super) struct Args {
    /// The plugin's name, which is also the folder to create; or a path that ends in that name
    name: PathBuf,
    /// The plugin's language
    #[arg(long, value_enum)]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
    Go,
    Node,
}

struct Template {
    /// The template's folder within `templates/`.
    folder: &'static str,
    /// The shell commands that build and test the plugin.
    steps: &'static [&'static str],
    /// The command line that runs the plugin. A word that starts with `./` is within the project.
    command: &'static [&'static str],
}

impl Language {
    fn template(self) -> Template {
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
            Self::Node => Template {
                folder: "node",
                steps: &["npm install", "npm test"],
                command: &["node", "./plugin.mjs"],
            },
        }
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    let project = Project::new(&args.name, args.lang.template())?;
    project.write()?;

    say!(
        "Wrote {}. To build and test it:\n",
        project.folder.display()
    )?;
    say!("  cd {}", shlex::try_quote(&args.name.to_string_lossy())?)?;
    for step in project.steps() {
        say!("  {step}")?;
    }
    say!("\nThen add this to hookwire.yaml, and run `hookwire reload`:\n")?;
    write!(io::stdout(), "{}", project.configuration())?;
    Ok(())
}

/// A project with a valid name, whose folder is empty or does not exist.
struct Project {
    folder: PathBuf,
    name: String,
    template: Template,
}

impl Project {
    fn new(path: &Path, template: Template) -> Result<Self> {
        let folder = std::path::absolute(path)?;
        let name = folder.file_name().unwrap_or_default().display().to_string();
        ensure!(
            names::is_valid(&name),
            "`{}` cannot name a plugin; {}",
            name.escape_debug(),
            names::RULE
        );
        ensure!(
            name.starts_with(char::is_alphabetic),
            "a package's name starts with a letter; choose another"
        );

        let has_files = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
        ensure!(
            !has_files,
            "{} is not empty, and is left as it is; choose another name",
            folder.display()
        );
        Ok(Self {
            folder,
            name,
            template,
        })
    }

    fn write(&self) -> Result<()> {
        if let Some(folder) = TEMPLATES.get_dir(self.template.folder) {
            self.write_template_folder(folder)?;
        }
        for (path, text) in PLUGIN_CONTRACT {
            self.write_file(&format!("proto/{path}"), text)?;
        }
        let readme = format!(
            "# {}\n\nA hookwire plugin. To build and test it:\n\n```sh\n{}\n```\n",
            self.name,
            self.steps().join("\n")
        );
        self.write_file("README.md", &readme)
    }

    fn write_template_folder(&self, folder: &Dir) -> Result<()> {
        for file in folder.files() {
            let path = file.path().strip_prefix(self.template.folder)?;
            let text = self.with_name(&String::from_utf8_lossy(file.contents()));
            self.write_file(path.to_string_lossy().trim_end_matches(".in"), &text)?;
        }
        for subfolder in folder.dirs() {
            self.write_template_folder(subfolder)?;
        }
        Ok(())
    }

    fn write_file(&self, relative_path: &str, text: &str) -> Result<()> {
        let path = self.folder.join(relative_path);
        let cannot_write = || format!("cannot write {}", path.display());
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).with_context(cannot_write)?;
        }
        fs::write(&path, text).with_context(cannot_write)
    }

    fn with_name(&self, text: &str) -> String {
        text.replace(NAME_PLACEHOLDER, &self.name)
    }

    /// Returns the shell commands that build the plugin, test it and check its conformance.
    fn steps(&self) -> Vec<String> {
        let mut steps: Vec<_> = self
            .template
            .steps
            .iter()
            .map(ToString::to_string)
            .collect();
        let command = self.with_name(&self.template.command.join(" "));
        steps.push(format!("hookwire conformance -- {command}"));
        steps
    }

    /// Returns the YAML that makes the plugin a guard in every profile.
    fn configuration(&self) -> String {
        let mut words = Vec::new();
        for word in self.template.command {
            let mut word = self.with_name(word);
            // The broker launches a plugin in the folder of hookwire.yaml, and not in the project.
            if let Some(relative) = word.strip_prefix("./") {
                word = self.folder.join(relative).display().to_string();
            }
            // A single `$` could begin the name of a variable.
            words.push(word.replace('$', "$$"));
        }

        let name = &self.name;
        let command = Value::from(words);
        format!(
            r#"plugins:
  {name}:
    command: {command}
    hooks:
      pre_tool_call: veto
profiles:
  "*":
    plugins: [{name}]
"#
        )
    }
}
