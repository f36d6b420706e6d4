//! `hookwire new`: a plugin's project, from `templates/`.
//!
//! In a template `my-plugin` stands for the name. A file that ends in `.in` is written without that, as Cargo would take a
//! folder with a `Cargo.toml` for another package.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use hookwire_proto::{PLUGIN_CONTRACT, names};
use include_dir::{Dir, DirEntry, include_dir};

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire new no-force --lang python")]
pub(super) struct Args {
    /// The plugin's name, and the folder to create; or a path that ends in it
    name: PathBuf,
    /// Its language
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
    folder: &'static str,
    /// The commands that build and test it.
    steps: &'static str,
    /// What runs it. A word that starts with `./` is within the project.
    command: &'static [&'static str],
}

impl Language {
    fn template(self) -> Template {
        let (folder, steps, command): (_, _, &[_]) = match self {
            Self::Rust => (
                "rust",
                "cargo build\ncargo test",
                &["./target/debug/my-plugin"],
            ),
            Self::Go => ("go", "go build\ngo test ./...", &["./my-plugin"]),
            Self::Node => ("node", "npm install\nnpm test", &["node", "./plugin.mjs"]),
            Self::Python => (
                "python",
                "python3 -m venv .venv\n.venv/bin/pip install -r requirements.txt\n.venv/bin/python -m unittest",
                &["./.venv/bin/python", "./plugin.py"],
            ),
        };
        Template {
            folder,
            steps,
            command,
        }
    }
}

pub(super) fn run(args: Args) -> Result<()> {
    let (folder, template) = (std::path::absolute(&args.name)?, args.lang.template());
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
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
    if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        bail!(
            "{} is not empty, and is left as it is; choose another name",
            folder.display()
        );
    }

    let command: Vec<_> = template
        .command
        .iter()
        .map(|word| word.replace("my-plugin", &name))
        .collect();
    let steps = format!(
        "{}\nhookwire conformance -- {}",
        template.steps,
        command.join(" ")
    );
    let readme =
        format!("# {name}\n\nA hookwire plugin. To build and test it:\n\n```sh\n{steps}\n```\n");
    let own = TEMPLATES
        .get_dir(template.folder)
        .into_iter()
        .flat_map(files)
        .map(|file| {
            let path = file
                .path()
                .iter()
                .skip(1)
                .collect::<PathBuf>()
                .to_string_lossy()
                .trim_end_matches(".in")
                .to_owned();
            (
                path,
                String::from_utf8_lossy(file.contents()).replace("my-plugin", &name),
            )
        });
    let contract = PLUGIN_CONTRACT.map(|(path, text)| (format!("proto/{path}"), text.to_owned()));
    for (path, text) in own
        .chain(contract)
        .chain([("README.md".to_owned(), readme)])
    {
        let path = folder.join(path);
        let written = path
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let quoted = shlex::try_quote(&args.name.to_string_lossy())?.into_owned();
    let (steps, configuration) = (
        steps.replace('\n', "\n  "),
        configuration(&name, &folder, &command),
    );
    Ok(write!(
        io::stdout(),
        "Wrote {}. To build and test it:\n\n  cd {quoted}\n  {steps}\n\n\
         Then add this to hookwire.yaml, and run `hookwire reload`:\n\n{configuration}",
        folder.display()
    )?)
}

fn files<'a>(folder: &'a Dir) -> Vec<&'a include_dir::File<'a>> {
    let within = |entry: &'a DirEntry| {
        entry
            .as_dir()
            .map_or_else(|| entry.as_file().into_iter().collect(), files)
    };
    folder.entries().iter().flat_map(within).collect()
}

fn configuration(name: &str, folder: &Path, command: &[String]) -> String {
    let absolute = |word: &String| {
        word.strip_prefix("./")
            .map_or_else(|| word.clone(), |it| folder.join(it).display().to_string())
    };
    let command =
        serde_json::Value::from_iter(command.iter().map(|word| absolute(word).replace('$', "$$")));
    format!(
        "plugins:\n  {name}:\n    command: {command}\n    hooks:\n      pre_tool_call: veto\n\
         profiles:\n  \"*\":\n    plugins: [{name}]\n"
    )
}
