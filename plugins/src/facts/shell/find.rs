//! `find` and `xargs`, which run a command on paths that the command line does not spell out.
//!
//! What `find` would match is described by a pattern: `ROOT/**` for everything, `ROOT/**/NAME` for
//! a test of the name, and `ROOT/**/?*` for any other test.

use super::{Input, Output, Result, Shell, arguments::Arguments};
use crate::facts::{Access, Action, word::Word};

/// The tests that leave only some of a folder's files. `-type` and `-maxdepth` leave too many.
const NARROWING_TESTS: [&str; 18] = [
    "-amin",
    "-atime",
    "-cmin",
    "-ctime",
    "-empty",
    "-group",
    "-inum",
    "-ipath",
    "-iregex",
    "-lname",
    "-wholename",
    "-mmin",
    "-mtime",
    "-path",
    "-perm",
    "-regex",
    "-size",
    "-xtype",
];

/// What the expression of a `find` command says.
#[derive(Default)]
pub(super) struct Expression<'a> {
    pub(super) names: Vec<&'a Word>,
    pub(super) is_narrowed: bool,
    pub(super) deletes: bool,
    pub(super) commands: Vec<&'a [Word]>,
}

impl<'a> Expression<'a> {
    fn read(mut words: &'a [Word]) -> Self {
        let mut expression = Self::default();
        // All that comes before `-prune -o` only says where not to look.
        let is_prune = |pair: &[Word]| pair[0].text == "-prune" && pair[1].text.starts_with("-o");
        if let Some(position) = words.windows(2).rposition(is_prune)
            && !words[..position]
                .iter()
                .any(|word| word.text.starts_with("-exec"))
        {
            words = &words[position + 2..];
        }
        let mut is_negated = false;
        while let Some(word) = words.split_off_first() {
            // A test that says what to leave out still leaves nearly everything.
            let selects = !is_negated;
            match word.text.as_str() {
                "(" if is_negated => {
                    let end = words.iter().position(|it| it.text == ")");
                    words = &words[end.unwrap_or(words.len())..];
                }
                "-type" if selects && words.first().is_some_and(|it| it.text == "l") => {
                    expression.is_narrowed = true;
                }
                "-delete" => expression.deletes = true,
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let end = words.iter().position(|it| it.text == ";" || it.text == "+");
                    let (command, rest) = words.split_at(end.unwrap_or(words.len()));
                    expression.commands.push(command);
                    words = rest;
                }
                "-name" | "-iname" if selects => expression.names.extend(words.split_off_first()),
                test if selects && (NARROWING_TESTS.contains(&test) || test.contains("newer")) => {
                    expression.is_narrowed = true;
                }
                _ => {}
            }
            is_negated = word.text == "!" || word.text == "-not";
        }
        expression
    }

    fn matches_under(&self, root: &Word) -> Vec<Word> {
        let tree = Word::pattern("**").inside(root);
        if !self.names.is_empty() {
            return self.names.iter().map(|name| name.inside(&tree)).collect();
        }
        if self.is_narrowed {
            return vec![Word::pattern("?*").inside(&tree)];
        }
        vec![tree]
    }
}

impl Shell<'_> {
    pub(super) fn find(&mut self, args: &[Word], input: &Input) -> Result<Output> {
        let is_link_option = |word: &&Word| ["-H", "-L", "-P"].contains(&word.text.as_str());
        let args = &args[args.iter().take_while(is_link_option).count()..];
        let is_root = |word: &&Word| !word.text.starts_with(['-', '(', '!']);
        let (roots, expression) = args.split_at(args.iter().take_while(is_root).count());
        self.search(roots, &Expression::read(expression), input)
    }

    /// Follows what `expression` does under `roots`, and returns the paths that it would print.
    pub(super) fn search(
        &mut self,
        roots: &[Word],
        expression: &Expression,
        input: &Input,
    ) -> Result<Output> {
        let here = [Word::literal(".")];
        let mut found = Vec::new();
        for root in if roots.is_empty() { &here } else { roots } {
            let matches = expression.matches_under(root);
            self.spend_on(&matches)?;
            for path in matches {
                if expression.deletes {
                    // Deleting everything that is found deletes the root too.
                    let is_everything = path.base_name() == "**";
                    let deleted = if is_everything { root } else { &path };
                    self.add_access(Access {
                        is_recursive: true,
                        ..Access::new(Action::Delete, deleted.clone())
                    })?;
                }
                for command in &expression.commands {
                    self.run_with(command, "{}", &path, input)?;
                }
                found.push(path);
            }
        }
        Ok(Some(Word::join(&found, "\n")))
    }

    /// Follows `xargs`, and `parallel`, whose items may also come after `:::`.
    pub(super) fn xargs(&mut self, sorted: &Arguments, input: &Input) -> Result<Output> {
        let words = sorted.wrapped();
        if words.is_empty() {
            return Ok(input.text().cloned());
        }
        let mut parts = words.splitn(2, |word| word.text == ":::");
        let command = parts.next().unwrap_or_default();
        let items = match (parts.next(), input.text()) {
            (Some(items), _) => items.to_vec(),
            (None, Some(text)) => text.split(),
            (None, None) => vec![Word::unknown("$INPUT")],
        };

        let placeholder = sorted.value(&["-I", "-J"]).map_or("{}", |it| &it.text);
        if placeholder.is_empty() || !command.iter().any(|word| word.text.contains(placeholder)) {
            let command = [command, &items].concat();
            self.subshell(|sub| sub.run_wrapped(&command, &Input::Nothing))?;
            return Ok(None);
        }
        for item in &items {
            self.run_with(command, placeholder, item, &Input::Nothing)?;
        }
        Ok(None)
    }

    /// Follows `command` with `item` in place of each `placeholder`.
    fn run_with(
        &mut self,
        command: &[Word],
        placeholder: &str,
        item: &Word,
        input: &Input,
    ) -> Result<()> {
        let mut words = Vec::new();
        for word in command {
            self.spend(word.text.matches(placeholder).count() * item.text.len())?;
            words.push(word.replace(placeholder, item));
        }
        self.subshell(|sub| sub.run_wrapped(&words, input))?;
        Ok(())
    }
}
