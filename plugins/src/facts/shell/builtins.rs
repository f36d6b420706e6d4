//! The commands that change the shell's own state, and those whose output can be predicted.

use std::path::Path;

use super::{
    Departure, Input, Output, Result, Shell,
    arguments::Arguments,
    expand::unescape,
    walk::{append, silence},
};
use crate::facts::{paths::checkout_of, word::Word};

impl Shell<'_> {
    /// Follows a builtin of the shell. Returns `None` if `name` is none that matters.
    pub(super) fn builtin(
        &mut self,
        name: &str,
        args: &[Word],
        sorted: &Arguments,
        input: &Input,
    ) -> Result<Option<Output>> {
        let first_operand = sorted.operands.first().copied();
        match name {
            "echo" => return Ok(Some(Some(echo(args)))),
            "printf" => return self.printf(args).map(Some),
            "eval" => {
                let script = Word::join(sorted.wrapped(), " ");
                return self.evaluate(&script, input).map(Some);
            }
            "source" | "." => {
                if let Some(file) = args.first() {
                    self.run_file(file, input)?;
                }
            }
            "trap" => {
                if let [script, _signal, ..] = sorted.operands[..] {
                    self.scope.traps.push(script.clone());
                }
            }
            "cd" | "pushd" => {
                if name == "pushd" {
                    self.scope.folder_stack.push(self.scope.folder.clone());
                }
                let folder = match first_operand {
                    Some(folder) if folder.text == "-" => self.variable_or_unknown("OLDPWD"),
                    Some(folder) => folder.clone(),
                    None => self.variable_or_unknown("HOME"),
                };
                self.change_folder(&folder)?;
            }
            "popd" => {
                if let Some(folder) = self.scope.folder_stack.pop() {
                    self.change_folder(&folder)?;
                }
            }
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                for setting in args {
                    if name == "local" {
                        self.shadow_variable(setting.text.split('=').next().unwrap_or_default());
                    }
                    self.set_from(setting);
                }
            }
            "unset" => {
                for name in &sorted.operands {
                    self.set_variable(&name.text, vec![Word::default()]);
                    if let Some(function) = self.scope.functions.get_mut(&name.text) {
                        function.hides_program = false;
                    }
                }
            }
            "read" => self.read(&sorted.operands, input),
            "set" if args.first().is_some_and(|first| first.text == "--") => {
                self.scope.arguments = args[1..].into();
            }
            "shift" => {
                self.scope.arguments = self.scope.arguments.iter().skip(1).cloned().collect()
            }
            "exit" => self.scope.departure = Some(Departure::Exit),
            "return" => self.scope.departure = Some(Departure::Return),
            "break" | "continue" => self.scope.departure = Some(Departure::Loop),
            "true" | ":" => {}
            _ => return Ok(None),
        }
        Ok(Some(silence()))
    }

    fn change_folder(&mut self, folder: &Word) -> Result<()> {
        self.spend(self.scope.folder.text.len())?;
        self.set_variable("OLDPWD", vec![self.scope.folder.clone()]);
        self.enter(folder);
        Ok(())
    }

    /// Sets the variable of `NAME=VALUE`. Returns false if the word has another form.
    pub(super) fn set_from(&mut self, setting: &Word) -> bool {
        let Some((name, value)) = setting.text.split_once('=') else {
            return false;
        };
        if !name.chars().all(|it| it.is_alphanumeric() || it == '_') {
            return false;
        }
        self.set_variable(name, vec![setting.part(value)]);
        true
    }

    /// `read` gives a lone variable the input, if that is one line. Any other is unknown.
    fn read(&mut self, names: &[&Word], input: &Input) {
        let line = input.text().map(|text| text.part(text.text.trim_end()));
        let line = line.filter(|line| names.len() == 1 && !line.text.contains('\n'));
        for name in names {
            let unknown = || Word::unknown(&format!("${}", name.text));
            self.set_variable(&name.text, vec![line.clone().unwrap_or_else(unknown)]);
        }
    }

    /// Predicts `printf` with a format that has no conversion but `%s`.
    fn printf(&mut self, args: &[Word]) -> Result<Output> {
        let Some((format, mut values)) = args.split_first() else {
            return Ok(None);
        };
        let text = unescape(&format.text);
        if text.starts_with('-') || text.replace("%s", "").contains('%') {
            return Ok(None);
        }
        let mut output = Word::default();
        // The format is used again for as long as values are left.
        loop {
            self.spend(text.len())?;
            for (index, literal) in text.split("%s").enumerate() {
                if index > 0
                    && let Some(value) = values.split_off_first()
                {
                    output.push(value);
                }
                output.push(&format.part(literal));
            }
            if values.is_empty() || !text.contains("%s") {
                return Ok(Some(output));
            }
        }
    }

    /// Predicts what an ordinary program prints, as far as that may become a path or a script.
    pub(super) fn predict_output(
        &mut self,
        name: &str,
        sorted: &Arguments,
        input: &Input,
    ) -> Result<Output> {
        let operands = &sorted.operands[..];
        let passed_on = || input.text().cloned();
        let output = match (name, operands) {
            ("pwd", _) => Some(self.scope.folder.clone()),
            ("which" | "command", [program]) => Some((*program).clone()),
            ("realpath" | "readlink", [path]) => Some(path.inside(&self.scope.folder)),
            ("dirname", [path]) if !path.has_unknown => {
                let folder = path.text.trim_end_matches('/').rsplit_once('/');
                Some(match folder {
                    Some(("", _)) => Word::literal("/"),
                    Some((folder, _)) => path.part(folder),
                    None => Word::literal("."),
                })
            }
            ("git", _) if sorted.subcommand == "rev-parse" && sorted.has("--show-toplevel") => {
                let folder = &self.scope.folder;
                let top = checkout_of(Path::new(&folder.text)).and_then(Path::to_str);
                Some(folder.part(top.unwrap_or(&folder.text)))
            }
            ("mktemp", _) => {
                let folder = sorted.value(&["-p"]).cloned();
                let folder = folder.unwrap_or_else(|| self.variable_or_unknown("TMPDIR"));
                Some(Word::literal("tmp.XXXXXXXXXX").inside(&folder))
            }
            ("ls", []) => Some(Word::pattern("*")),
            ("ls", [listed]) if listed.is_pattern || sorted.has("-d") => Some((*listed).clone()),
            ("cat" | "sort" | "uniq", []) => passed_on(),
            ("cat", files) => {
                let mut output = silence();
                for file in files {
                    append(&mut output, self.text_of_file(file)?);
                }
                output
            }
            ("tee", files) => {
                for (file, text) in files.iter().zip(input.text().into_iter().cycle()) {
                    self.spend(text.text.len() / 4)?;
                    self.note_written(file, text);
                }
                passed_on()
            }
            ("grep", [_]) if sorted.has("-v") => passed_on().filter(|paths| paths.is_pattern),
            // These keep some of the paths that they are given, and no longer all.
            ("grep", [_]) | ("head" | "tail", []) => {
                let paths = passed_on().filter(|paths| paths.is_pattern);
                paths.map(|paths| paths.replace("*", &Word::pattern("?*")))
            }
            _ => None,
        };
        Ok(output)
    }
}

fn echo(args: &[Word]) -> Word {
    let is_option = |word: &&Word| ["-n", "-e", "-ne", "-en", "-E"].contains(&word.text.as_str());
    let (options, words) = args.split_at(args.iter().take_while(is_option).count());
    let mut line = Word::join(words, " ");
    if options.iter().any(|option| option.text.contains('e')) {
        line.text = unescape(&line.text);
    }
    if !options.iter().any(|option| option.text.contains('n')) {
        line.text.push('\n');
    }
    line
}
