//! The tools, commands and skills that a plugin offers, and the handler of each invocation.

use std::{future::ready, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use hookwire_proto::v1::{Command, Invocation, InvocationKind, Provisions, Skill, Tool};
use serde_json::{Value, json};

use super::{Answer, Event, Plugin, boxed_handler};
use crate::error::Result;

/// A host gets only the kinds that the plugin's `provides` grants. Invocations run concurrently, on
/// a thread of their own. A handler is dropped when its invocation is cancelled, or has run for the
/// plugin's `time_limit`.
impl Plugin {
    /// Offers the model a tool. `parameters` is the JSON Schema of the event's field `args`. The
    /// model reads the handler's text, or its error.
    pub fn tool<F>(
        self,
        name: &str,
        description: &str,
        parameters: Value,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let tool = Tool {
            name: name.to_owned(),
            schema: json!({"description": description, "parameters": parameters}).to_string(),
            ..Tool::default()
        };
        let provisions = Provisions {
            tools: vec![tool],
            ..Provisions::default()
        };
        self.provide_text(provisions, handler, Value::from)
    }

    /// Offers a human the command `/name`. The event's field `text` has what follows the name, and
    /// the human reads the handler's text.
    pub fn command<F>(
        self,
        name: &str,
        description: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let provisions = Provisions {
            commands: vec![command(name, description)],
            ..Provisions::default()
        };
        self.provide_text(provisions, handler, Value::from)
    }

    /// Adds a subcommand to the host's command line. The event's field `argv` lists the words that
    /// follow the name. The host prints the handler's text, or else fails with its error.
    pub fn subcommand<F>(
        self,
        name: &str,
        description: &str,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let provisions = Provisions {
            subcommands: vec![command(name, description)],
            ..Provisions::default()
        };
        self.provide_text(provisions, handler, |text| json!({"stdout": text}))
    }

    /// Offers instructions that the model may look up. `content` is the text of a SKILL.md.
    pub fn skill(mut self, name: &str, description: &str, content: impl Into<String>) -> Self {
        self.provisions.get_or_insert_default().skills.push(Skill {
            name: name.to_owned(),
            description: description.to_owned(),
            content: content.into(),
            ..Skill::default()
        });
        self
    }

    /// Offers all of `provisions`, with one handler whose answer's value is the result. This is for
    /// a plugin that runs other people's code.
    #[doc(hidden)]
    pub fn provide<F>(
        mut self,
        provisions: Provisions,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let handler = boxed_handler(handler);
        // Of two with one name the broker offers the first, and reports the second.
        let mut handle = |kind, name: &String| {
            let entry = self.invokers.entry((kind, name.clone()));
            entry.or_insert_with(|| Arc::clone(&handler));
        };
        for tool in &provisions.tools {
            handle(InvocationKind::Tool, &tool.name);
            if tool.conditional {
                handle(InvocationKind::Availability, &tool.name);
            }
        }
        for command in &provisions.commands {
            handle(InvocationKind::Command, &command.name);
        }
        for subcommand in &provisions.subcommands {
            handle(InvocationKind::Subcommand, &subcommand.name);
        }

        let all = self.provisions.get_or_insert_default();
        all.tools.extend(provisions.tools);
        all.commands.extend(provisions.commands);
        all.subcommands.extend(provisions.subcommands);
        all.skills.extend(provisions.skills);
        all.host_name = provisions.host_name;
        all.host_id = provisions.host_id;
        self
    }

    fn provide_text<F>(
        self,
        provisions: Provisions,
        handler: impl Fn(Event) -> F + Send + Sync + 'static,
        to_result: fn(String) -> Value,
    ) -> Self
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        self.provide(provisions, move |event| {
            handler(event).map(move |text| Answer::replace(&to_result(text?)))
        })
    }

    pub(super) fn handle_invocation(
        &self,
        invocation: Invocation,
        event: Event,
    ) -> BoxFuture<'static, Result<Answer>> {
        let key = (invocation.kind(), invocation.name);
        match self.invokers.get(&key) {
            Some(handler) => handler(event),
            None => ready(Err(format!("it does not provide `{}`", key.1).into())).boxed(),
        }
    }
}

fn command(name: &str, description: &str) -> Command {
    Command {
        name: name.to_owned(),
        description: description.to_owned(),
        ..Command::default()
    }
}
