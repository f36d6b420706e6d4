//! `fd [PATTERN [ROOT…]] -x COMMAND`, which is followed as the `find` that does the same.

use super::{
    Input, Output, Result, Shell, arguments::Arguments, find::Expression, programs::Program,
};
use crate::facts::word::Word;

/// The options that leave only some of a folder's files.
const NARROWING_OPTIONS: [&str; 8] = [
    "-o",
    "--owner",
    "-S",
    "--size",
    "--changed-before",
    "--changed-within",
    "--older",
    "--newer",
];
/// The values of `--type` that do the same.
const NARROWING_TYPES: [&str; 4] = ["e", "empty", "l", "symlink"];
/// The short options that take no value, and so may stand before the `x` in `-Hx`.
const SHORT_FLAGS: [char; 13] = [
    '0', '1', 'F', 'H', 'I', 'L', 'a', 'g', 'i', 'p', 'q', 's', 'u',
];

impl Shell<'_> {
    pub(super) fn fd(&mut self, args: &[Word], input: &Input) -> Result<Output> {
        let (own, commands) = split_commands(args);
        let sorted = Arguments::sort(Program::named("fd"), &own);
        let mut operands = sorted.operands.iter().copied();
        let pattern = operands.next().cloned().unwrap_or_default();
        let roots = Vec::from_iter(operands.chain(sorted.values(&["--search-path"])).cloned());

        let is_glob = sorted.has("-g") || sorted.has("--glob");
        let matches_all = ["", ".", ".*", "^", "*", "**"].contains(&pattern.text.as_str());
        let extensions = sorted.values(&["-e", "--extension"]);
        let mut names =
            Vec::from_iter(extensions.map(|it| Word::pattern(format!("*.{}", it.text))));
        // One glob cannot express both an extension and a pattern, and the extension says more.
        if names.is_empty() && !matches_all {
            names.extend(if is_glob {
                Some(pattern)
            } else {
                glob_for(&pattern.text).map(Word::pattern)
            });
        }
        let mut types = sorted.values(&["-t", "--type"]);
        let expression = Expression {
            names: names.iter().collect(),
            is_narrowed: !matches_all
                || NARROWING_OPTIONS.iter().any(|option| sorted.has(option))
                || types.any(|it| NARROWING_TYPES.contains(&it.text.as_str())),
            deletes: false,
            commands: commands.iter().map(Vec::as_slice).collect(),
        };
        self.subshell(|sub| {
            if let Some(folder) = sorted.value(&["--base-directory"]) {
                sub.enter(folder);
            }
            sub.search(&roots, &expression, input)
        })
    }
}

/// Returns `fd`'s own arguments, and the commands that it runs, with `{}` for the path.
fn split_commands(mut args: &[Word]) -> (Vec<Word>, Vec<Vec<Word>>) {
    let (mut own, mut commands) = (Vec::new(), Vec::new());
    while let Some(word) = args.split_off_first() {
        let Some((option, attached)) = split_exec_option(&word.text) else {
            own.push(word.clone());
            continue;
        };
        own.push(Word::literal(option));
        let written = match attached {
            "" => {
                let mut parts = args.splitn(2, |word| word.text == ";");
                let written = parts.next().unwrap_or_default();
                args = parts.next().unwrap_or_default();
                written
            }
            // A program that is attached to the option takes no arguments from the words after it.
            program => &[word.part(program)],
        };

        // A path without its extension, and a path's folder, lie in the same tree as the path.
        let path = Word::literal("{}");
        let with_path = |word: &Word| word.replace("{.}", &path).replace("{//}", &path);
        let mut command = Vec::from_iter(written.iter().map(with_path));
        if !command.iter().any(|word| word.text.contains('{')) {
            command.push(path);
        }
        commands.push(command);
    }
    (own, commands)
}

/// Splits an option that runs a command, such as `-Hx` or `--exec=rm`, from any attached program.
fn split_exec_option(text: &str) -> Option<(&str, &str)> {
    if text.starts_with("--") {
        let (option, attached) = text.split_once('=').unwrap_or((text, ""));
        return ["--exec", "--exec-batch"]
            .contains(&option)
            .then_some((option, attached));
    }
    let letters = text.strip_prefix('-')?.trim_start_matches(SHORT_FLAGS);
    let attached = letters.strip_prefix(['x', 'X'])?;
    let option = text.strip_suffix(attached)?;
    Some((option, attached.strip_prefix('=').unwrap_or(attached)))
}

/// Returns the glob for a regular expression that is plain text, apart from its anchors.
fn glob_for(expression: &str) -> Option<String> {
    let start = if expression.starts_with('^') { "" } else { "*" };
    let end = if expression.ends_with('$') { "" } else { "*" };
    let text = expression.trim_matches(['^', '$']).replace("\\.", ".");
    let is_plain = text
        .chars()
        .all(|it| it.is_alphanumeric() || "._-".contains(it));
    is_plain.then(|| format!("{start}{text}{end}"))
}
