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
const SHORT_FLAGS: [char; 11] = ['0', 'F', 'H', 'I', 'L', 'a', 'g', 'i', 'p', 's', 'u'];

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
        own.push(word.clone());
        let option = word.text.strip_prefix('-').unwrap_or_default();
        if !["x", "X", "-exec", "-exec-batch"].contains(&option.trim_start_matches(SHORT_FLAGS)) {
            continue;
        }
        let mut parts = args.splitn(2, |word| word.text == ";");
        let written = parts.next().unwrap_or_default();
        args = parts.next().unwrap_or_default();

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
