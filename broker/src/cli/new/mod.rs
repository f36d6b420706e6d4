//! `hookwire new`: writes a plugin's project from a folder in `templates/`.
//!
//! In a template, `my-plugin` stands for the plugin's name. A file whose name ends in `.in` is
//! written without that ending. Templates need the ending because Cargo would take a folder with a
//! `Cargo.toml` for another package.

pub(super) mod sdk;
mod template;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hookwire_config::Manifest;
use hookwire_proto::{PLUGIN_CONTRACT, names};
use include_dir::{Dir, include_dir};
use serde_json::Value;

use self::template::Template;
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
    /// Use the language's gRPC library directly, with no SDK and no manifest
    #[arg(long)]
    raw: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
    Go,
    Typescript,
    /// The same as typescript
    Node,
}

pub(super) fn run(args: Args) -> Result<()> {
    let template = if args.raw {
        args.lang.raw_template()
    } else {
        args.lang.template()
    };
    let project = Project::new(&args.name, template)?;
    project.write_template()?;
    let steps = if args.raw {
        for (path, text) in PLUGIN_CONTRACT {
            write_file(&project.folder.join("proto").join(path), text.as_bytes())?;
        }
        project.raw_steps()
    } else {
        project.steps()?
    };
    let readme = format!(
        "# {}\n\nA hookwire plugin. To build and test it:\n\n```sh\n{}\n```\n",
        project.name,
        steps.join("\n")
    );
    write_file(&project.folder.join("README.md"), readme.as_bytes())?;

    say!(
        "Wrote {}. To build and test it:\n",
        project.folder.display()
    )?;
    say!("  cd {}", shlex::try_quote(&args.name.to_string_lossy())?)?;
    for step in steps {
        say!("  {step}")?;
    }
    if args.raw {
        say!("\nThen add this to hookwire.yaml, and run `hookwire reload`:\n")?;
        write!(io::stdout(), "{}", project.configuration())?;
    } else {
        say!("\nTo see it at work as you edit it, and then to have it guard your agents:\n")?;
        say!("  hookwire dev -- {}", project.template.command.join(" "))?;
        say!("  hookwire add .")?;
    }
    Ok(())
}

/// Returns the content of each file in and below an embedded folder, with the path at which to
/// write it. That path is relative to `folder`, and has no ending `.in`.
fn files_in(embedded: &'static Dir, folder: &str) -> Vec<(PathBuf, &'static [u8])> {
    let mut files = Vec::new();
    for file in embedded.files() {
        if let Ok(path) = file.path().strip_prefix(folder) {
            let path = path.to_string_lossy().trim_end_matches(".in").into();
            files.push((path, file.contents()));
        }
    }
    files.extend(embedded.dirs().flat_map(|inner| files_in(inner, folder)));
    files
}

fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    fs::write(path, content).with_context(cannot_write)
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

    fn write_template(&self) -> Result<()> {
        for (path, content) in files_in(&TEMPLATES, self.template.folder) {
            let text = self.with_name(&String::from_utf8_lossy(content));
            write_file(&self.folder.join(path), text.as_bytes())?;
        }
        Ok(())
    }

    fn with_name(&self, text: &str) -> String {
        text.replace(NAME_PLACEHOLDER, &self.name)
    }

    /// Returns the shell commands that build the plugin, test it and check its conformance.
    fn steps(&self) -> Result<Vec<String>> {
        let manifest = Manifest::read(&self.folder.join(Manifest::FILE))?;
        let mut steps = Vec::from_iter(manifest.install);
        steps.extend(self.template.steps.iter().map(ToString::to_string));
        steps.push(format!(
            "hookwire conformance -- {}",
            manifest.command.join(" ")
        ));
        Ok(steps)
    }

    /// Does the same for a project that has no manifest.
    fn raw_steps(&self) -> Vec<String> {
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
