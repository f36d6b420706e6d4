//! The syntax that makes a choice: `if`, `case`, `&&` and `||`. `branches.rs` follows the choice.

use std::iter;

use brush_parser::ast::{
    AndOr, AndOrList, CaseClauseCommand, CaseItem, CaseItemPostAction, Command, CompoundCommand,
    IfClauseCommand, Pipeline,
};
use glob::Pattern;

use super::{Departure, Input, Output, Result, Shell, walk::append};
use crate::facts::word::Word;

/// The programs that are run to learn whether they succeed. Any other is taken to succeed.
const TESTS: [&str; 3] = ["[", "test", "grep"];
/// Bounds the time of matching, which grows with the word's length times the pattern's.
const MAX_MATCH_STEPS: usize = 4096;

/// One item of a `case`, with what its patterns say about the word.
struct Item<'a> {
    syntax: &'a CaseItem,
    surely_matches: bool,
    /// Whether the shell may come to this item before any other.
    may_match_first: bool,
}

impl Shell<'_> {
    pub(super) fn if_clause(&mut self, clause: &IfClauseCommand, input: &Input) -> Result<()> {
        self.list(&clause.condition, input)?;
        let mut branches = vec![(None, &clause.then)];
        let others = clause.elses.as_deref().unwrap_or_default();
        branches.extend(others.iter().map(|it| (it.condition.as_ref(), &it.body)));
        let has_default = others.iter().any(|it| it.condition.is_none());

        self.choose(&branches, has_default, |shell, (condition, body)| {
            for list in condition.iter().chain([body]) {
                shell.list(list, input)?;
            }
            Ok(())
        })
    }

    pub(super) fn case_clause(&mut self, clause: &CaseClauseCommand, input: &Input) -> Result<()> {
        let mut word = self.expand_one(&clause.value.value)?;
        // A script that was given no arguments takes none of the branches for its options.
        if word.has_unknown && ["$1", "${1}"].contains(&word.text.as_str()) {
            word = Word::default();
        }

        let mut items = Vec::new();
        let mut is_decided = false;
        for syntax in &clause.cases {
            let mut answers = Vec::new();
            for pattern in &syntax.patterns {
                answers.push(matches(&self.expand_one(&pattern.value)?, &word));
            }
            let item = Item {
                syntax,
                surely_matches: answers.contains(&Some(true)),
                may_match_first: !is_decided && answers.iter().any(|it| *it != Some(false)),
            };
            is_decided |= item.surely_matches;
            items.push(item);
        }

        let starts = Vec::from_iter(0..items.len());
        self.choose(&starts, is_decided, |shell, &start| {
            if items[start].may_match_first {
                return shell.case_branch(&items[start..], input);
            }
            // As after an `exit`, the commands of such an item count, but nothing goes on from it.
            shell.case_branch(&items[start..=start], input)?;
            shell.scope.departure = Some(Departure::Exit);
            Ok(())
        })
    }

    /// Follows the first of `items`, and each later one to which `;&` or `;;&` surely leads.
    fn case_branch(&mut self, items: &[Item], input: &Input) -> Result<()> {
        let mut needs_match = false;
        for item in items {
            self.spend(1)?;
            if needs_match && !item.surely_matches {
                continue;
            }
            if let Some(body) = &item.syntax.cmd {
                self.list(body, input)?;
            }
            needs_match = match item.syntax.post_action {
                _ if self.scope.departure.is_some() => break,
                CaseItemPostAction::ExitCase => break,
                CaseItemPostAction::UnconditionallyExecuteNextCaseItem => false,
                CaseItemPostAction::ContinueEvaluatingCases => true,
            };
        }
        Ok(())
    }

    /// Follows pipelines that `&&` and `||` join. `TEST && A || B` is taken as an `if`.
    pub(super) fn chain(&mut self, chain: &AndOrList, input: &Input) -> Result<Output> {
        let is_and = |link: &AndOr| matches!(link, AndOr::And(_));
        let pipelines = iter::once(&chain.first).chain(chain.additional.iter().map(pipeline_of));
        let mut pairs = pipelines.zip(&chain.additional);
        let Some(test) = pairs.position(|(pipeline, next)| is_test(pipeline) && is_and(next))
        else {
            let earlier_functions = self.functions.len();
            let output = self.sequence(&chain.first, &chain.additional, input)?;
            if !chain.additional.is_empty() {
                self.doubt_functions_from(earlier_functions);
            }
            return Ok(output);
        };

        let (up_to_test, rest) = chain.additional.split_at(test);
        self.sequence(&chain.first, up_to_test, input)?;
        let (passed, failed) = rest.split_at(rest.iter().take_while(|link| is_and(link)).count());
        let branches = Vec::from_iter([passed, failed].into_iter().filter_map(<[_]>::split_first));
        self.choose(&branches, !failed.is_empty(), |shell, (first, rest)| {
            shell.sequence(pipeline_of(first), rest, input).map(drop)
        })?;
        Ok(None)
    }

    /// Follows a chain in which `&&` always goes on.
    fn sequence(&mut self, first: &Pipeline, rest: &[AndOr], input: &Input) -> Result<Output> {
        if rest.is_empty() {
            return self.pipeline(first, input);
        }
        let mut folder_before = self.scope.folder.clone();
        let mut output = self.pipeline(first, input)?;
        for next in rest {
            self.spend(folder_before.text.len() / 4)?;
            match next {
                AndOr::And(pipeline) => {
                    folder_before = self.scope.folder.clone();
                    append(&mut output, self.pipeline(pipeline, input)?);
                }
                // This runs only if the command before it has failed, which may have been a `cd`.
                AndOr::Or(pipeline) if folder_before != self.scope.folder => {
                    self.subshell(|sub| {
                        sub.scope.folder = folder_before.clone();
                        sub.pipeline(pipeline, input)
                    })?;
                }
                AndOr::Or(pipeline) => self.choose(&[pipeline], false, |shell, pipeline| {
                    shell.pipeline(pipeline, input).map(drop)
                })?,
            }
        }
        Ok(output)
    }
}

fn pipeline_of((AndOr::And(pipeline) | AndOr::Or(pipeline)): &AndOr) -> &Pipeline {
    pipeline
}

fn is_test(pipeline: &Pipeline) -> bool {
    match pipeline.seq.last() {
        Some(Command::ExtendedTest(..) | Command::Compound(CompoundCommand::Arithmetic(_), _)) => {
            true
        }
        Some(Command::Simple(command)) => {
            let name = command.word_or_name.as_ref();
            pipeline.bang || name.is_some_and(|name| TESTS.contains(&name.value.as_str()))
        }
        _ => false,
    }
}

/// Returns whether the pattern of a `case` matches `word`, or `None` if that cannot be told.
fn matches(pattern: &Word, word: &Word) -> Option<bool> {
    if pattern.text == "*" {
        return Some(true);
    }
    // The shell's classes and groups differ from those of `glob`.
    let is_plain = !pattern.has_unknown && !pattern.text.contains(['[', '(']);
    let is_short = pattern.text.len() * word.text.len() <= MAX_MATCH_STEPS;
    if !is_plain || !is_short || word.has_unknown || word.is_pattern {
        return None;
    }
    Some(Pattern::new(&pattern.text).ok()?.matches(&word.text))
}
