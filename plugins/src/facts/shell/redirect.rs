//! Redirections: the files that they name, and where a command's input and output go.

use brush_parser::ast::{IoFileRedirectKind, IoFileRedirectTarget, IoRedirect};

use super::{Input, Output, Result, Shell, walk::silence};
use crate::facts::{Access, Action, hosts, word::Word};

/// A command's standard streams, after its redirections.
pub(super) struct Streams {
    pub(super) input: Input,
    /// The file that takes the standard output.
    output_file: Option<Word>,
}

impl Shell<'_> {
    pub(super) fn streams<'r>(
        &mut self,
        redirects: impl IntoIterator<Item = &'r IoRedirect>,
        input: &Input,
    ) -> Result<Streams> {
        let mut streams = Streams {
            input: input.clone(),
            output_file: None,
        };
        for redirect in redirects {
            self.redirect(redirect, &mut streams)?;
        }
        Ok(streams)
    }

    fn redirect(&mut self, redirect: &IoRedirect, streams: &mut Streams) -> Result<()> {
        use IoFileRedirectKind as Kind;
        use IoFileRedirectTarget as Target;

        let (descriptor, action, written) = match redirect {
            IoRedirect::HereDocument(_, document) => {
                streams.input = Input::Document(if document.requires_expansion {
                    self.expand_document(&document.doc.value)?
                } else {
                    Word::literal(&document.doc.value)
                });
                return Ok(());
            }
            IoRedirect::HereString(_, word) => {
                streams.input = Input::Document(self.expand_one(&word.value)?);
                return Ok(());
            }
            IoRedirect::File(_, kind, Target::ProcessSubstitution(_, group)) => {
                let output = self.substitute_process(&group.list, &Input::Pipe(None))?;
                if let Kind::Read = kind {
                    streams.input = Input::Pipe(output);
                }
                return Ok(());
            }
            IoRedirect::File(_, _, Target::Fd(_)) => return Ok(()),
            IoRedirect::File(
                descriptor,
                kind,
                Target::Filename(word) | Target::Duplicate(word),
            ) => {
                let is_descriptor = word
                    .value
                    .bytes()
                    .all(|byte| b"0123456789-".contains(&byte));
                let action = match kind {
                    Kind::DuplicateInput | Kind::DuplicateOutput if is_descriptor => return Ok(()),
                    Kind::Read | Kind::DuplicateInput => Action::Read,
                    Kind::Append | Kind::ReadAndWrite => Action::Edit,
                    Kind::Write | Kind::Clobber | Kind::DuplicateOutput => Action::Overwrite,
                };
                (*descriptor, action, word)
            }
            IoRedirect::OutputAndError(word, true) => (None, Action::Edit, word),
            IoRedirect::OutputAndError(word, false) => (None, Action::Overwrite, word),
        };

        let path = self.expand_one(&written.value)?;
        // Bash opens a connection for these paths.
        let connections = ["/dev/tcp/", "/dev/udp/"];
        if let Some(host) = connections.iter().find_map(|at| path.text.strip_prefix(at)) {
            self.effects.add_host(hosts::of_address(&path.part(host)));
            return Ok(());
        }
        if action == Action::Read && path.text == "/dev/null" {
            streams.input = Input::Nothing;
        } else if action == Action::Read {
            streams.input = Input::Pipe(self.text_of_file(&path)?);
        } else if descriptor.is_none_or(|descriptor| descriptor == 1) {
            streams.output_file = Some(path.clone());
        }
        self.add_access(Access::new(action, path))
    }

    /// Sends `output` to its file, if it has one. Returns what is left for a pipe.
    pub(super) fn deliver(&mut self, output: Output, streams: Streams) -> Output {
        let Some(path) = streams.output_file else {
            return output;
        };
        if let Some(text) = output {
            self.note_written(&path, &text);
        }
        silence()
    }
}
