//! One simple command: notes what its arguments mean, and follows the commands that it starts.

use std::{borrow::Cow, path::Path, slice};

use super::{
    Input, Output, Result, Shell,
    arguments::Arguments,
    programs::Program,
    walk::{SUBSTITUTED_FILE, silence},
};
use crate::facts::{Access, Action, Command, paths::normalise, word::Word};

const SHELLS: [&str; 8] = ["ash", "bash", "dash", "fish", "ksh", "mksh", "sh", "zsh"];

impl Shell<'_> {
    /// Follows a command that is no function.
    pub(super) fn run(&mut self, words: &[Word], input: &Input) -> Result<Output> {
        let Some((first, args)) = words.split_first() else {
            return Ok(silence());
        };
        self.spend_on(words)?;
        self.spend(self.scope.assignments.iter().map(String::len).sum())?;
        self.spend_on(input.text().map_or(&[], slice::from_ref))?;
        self.effects.is_opaque |= first.has_computed_name || first.is_pattern;

        // `npx` and its like take a version after the name.
        let name = first.base_name();
        let name = name.split_once('@').map_or(name, |(name, _)| name);
        let args = &with_dashed_mode(name, args);
        let sorted = Arguments::sort(Program::named(name), args);
        let text_of = |word: &Word| word.text.clone();
        self.effects.commands.push(Command {
            program: name.to_owned(),
            args: words[1..].iter().map(text_of).collect(),
            flags: sorted.flags.iter().cloned().collect(),
            subcommand: sorted.subcommand.to_owned(),
            operands: sorted.operands.iter().copied().map(text_of).collect(),
            input: input.text().map(text_of).unwrap_or_default(),
            env: self.scope.assignments.clone(),
        });

        if first.text.contains('/')
            && let Some(script) = self.text_of_file(first)?
        {
            let interpreter = script.text.lines().next().filter(|it| it.starts_with("#!"));
            if interpreter.is_none_or(|line| line.contains("sh")) {
                return self.run_in_new_shell(&script, args, input);
            }
        }
        match name {
            _ if SHELLS.contains(&name) => self.run_shell(&sorted, input),
            "find" => self.find(args, input),
            "fd" | "fdfind" => self.fd(args, input),
            "xargs" | "parallel" => self.xargs(&sorted, input),
            "git" if self.run_git_alias(&sorted, input)? => Ok(None),
            // These two run their command in the shell itself, so that a `cd` in it lasts.
            "builtin" | "command" if sorted.rest.is_some() => {
                let command = sorted.wrapped();
                self.nested(|shell| shell.run(command, input))
            }
            _ => match self.builtin(name, args, &sorted, input)? {
                Some(output) => Ok(output),
                None => {
                    let output = self.subshell(|sub| sub.apply_roles(&sorted, input))?;
                    Ok(output.or(self.predict_output(name, &sorted, input)?))
                }
            },
        }
    }

    /// Follows the command of a wrapper such as `env` or `sudo`, which may begin with variables.
    pub(super) fn run_wrapped(&mut self, words: &[Word], input: &Input) -> Result<Output> {
        let mut command = words;
        while let [first, rest @ ..] = command
            && (self.set_from(first) || first.text == "-")
        {
            self.scope.assignments.push(first.text.clone());
            command = rest;
        }
        self.nested(|shell| shell.run(command, input))
    }

    fn run_shell(&mut self, sorted: &Arguments, input: &Input) -> Result<Output> {
        let operands = sorted.wrapped();
        // With `-n` a shell only checks the syntax.
        if sorted.has("-n") || sorted.has("--version") {
            return Ok(None);
        }
        match operands {
            [script, arguments @ ..] if sorted.has("-c") => {
                // The first argument is `$0`.
                self.run_in_new_shell(script, arguments.get(1..).unwrap_or_default(), input)
            }
            [file, arguments @ ..] if !sorted.has("-s") => self.new_shell(|sub| {
                sub.scope.arguments = arguments.into();
                sub.run_file(file, input)
            }),
            _ => self.new_shell(|sub| {
                sub.scope.arguments = operands.into();
                sub.run_input(input)
            }),
        }
    }

    /// Follows a script file. A script on the disk is a program like any other, and is not read.
    pub(super) fn run_file(&mut self, file: &Word, input: &Input) -> Result<Output> {
        if ["-", "/dev/stdin"].contains(&file.text.as_str()) {
            return self.run_input(input);
        }
        self.effects.is_opaque |= file.text == SUBSTITUTED_FILE || file.has_unknown;
        self.add_access(Access::new(Action::Read, file.clone()))?;
        match self.text_of_file(file)? {
            Some(script) => self.evaluate(&script, input),
            None => Ok(None),
        }
    }

    /// Follows the script that a shell reads from its standard input.
    pub(super) fn run_input(&mut self, input: &Input) -> Result<Output> {
        self.effects.is_opaque |= matches!(input, Input::Pipe(_));
        match input.text() {
            Some(script) => self.evaluate(script, &Input::Nothing),
            None => Ok(None),
        }
    }

    pub(super) fn run_in_new_shell(
        &mut self,
        script: &Word,
        arguments: &[Word],
        input: &Input,
    ) -> Result<Output> {
        self.new_shell(|sub| {
            sub.scope.arguments = arguments.into();
            sub.evaluate(script, input)
        })
    }

    /// Follows shell text that is itself the result of expansion.
    pub(super) fn evaluate(&mut self, script: &Word, input: &Input) -> Result<Output> {
        // Whatever the unknown part holds will be read as shell syntax.
        self.effects.is_opaque |= script.has_unknown;
        self.script(&script.text, input)
    }

    /// Follows `git -c alias.NAME=… NAME`. Returns false if the command uses no such alias.
    fn run_git_alias(&mut self, sorted: &Arguments, input: &Input) -> Result<bool> {
        let prefix = format!("alias.{}=", sorted.subcommand);
        let settings = sorted.values(&["-c"]);
        let aliases = settings.filter_map(|setting| setting.text.strip_prefix(&prefix));
        let Some(alias) = aliases.last() else {
            return Ok(false);
        };
        let script = match alias.strip_prefix('!') {
            Some(script) => format!("{script} \"$@\""),
            None => format!("git {alias} \"$@\""),
        };
        let flags = sorted.flags.iter().filter(|flag| *flag != "-c");
        let mut arguments: Vec<Word> = flags.map(Word::literal).collect();
        arguments.extend(sorted.operands.iter().copied().cloned());
        self.run_in_new_shell(&Word::literal(script), &arguments, input)?;
        Ok(true)
    }

    /// Changes the current folder. Like `cd`, this takes `..` back over a link.
    pub(super) fn enter(&mut self, folder: &Word) {
        let mut entered = folder.inside(&self.scope.folder);
        if !entered.has_unknown {
            entered.text = normalise(Path::new(&entered.text)).display().to_string();
        }
        self.scope.folder = entered;
    }

    pub(super) fn note_written(&mut self, path: &Word, text: &Word) {
        let key = self.key_of(path);
        // Text that a later command replaces stays, since judging too much of a script is safe.
        self.written.entry(key).or_default().push(text);
    }

    /// Returns what the command itself has written to a file.
    pub(super) fn text_of_file(&mut self, path: &Word) -> Result<Output> {
        if self.written.is_empty() {
            return Ok(None);
        }
        let text = self.written.get(&self.key_of(path)).cloned();
        self.spend_on(text.as_slice())?;
        Ok(text)
    }

    fn key_of(&self, path: &Word) -> String {
        let path = path.inside(&self.scope.folder);
        normalise(Path::new(&path.text)).display().to_string()
    }
}

/// Turns `tar czf A` into `tar -czf A`. The `f` goes last, because the next word is its value.
fn with_dashed_mode<'a>(program: &str, args: &'a [Word]) -> Cow<'a, [Word]> {
    let mut args = Cow::Borrowed(args);
    if program == "tar" && args.first().is_some_and(|mode| !mode.text.starts_with('-')) {
        let mode = &mut args.to_mut()[0].text;
        let file = if mode.contains('f') { "f" } else { "" };
        *mode = format!("-{}{file}", mode.replace('f', ""));
    }
    args
}
