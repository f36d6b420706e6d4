//! The coding agents: Claude Code, Codex and Gemini CLI.
//!
//! Each of these hosts starts a shell command for each event, gives it one JSON object, and reads
//! its answer. They differ in names and details, which a folder for each host supplies through two
//! traits: [`Dialect`] translates events and answers, and [`Agent`] knows the host's settings.
//! [`Installation`] makes a [`Host`](crate::Host) of any `Agent`.
//!
//! The crate `hookwire-relay` is the other half. It runs `hookwire hook HOST` with a `Dialect`.

mod agent;
mod claude_code;
mod codex;
mod dialect;
mod event;
mod gemini;
mod installation;
mod proof;
mod record;
mod registration;
mod settings;
mod shortfalls;

pub use agent::Agent;
pub use dialect::{Dialect, ModelOutput, ToolResult, Usage};
pub use event::{Call, HostEvent, Kind};
pub use installation::{Installation, Scope};
pub use proof::{PROBE_TOOL, START_PROBE_VARIABLE, transcript_problem_file};
pub use registration::HOOK_TIMEOUT;

/// Anthropic's Claude Code.
pub const CLAUDE_CODE: &dyn Agent = &claude_code::ClaudeCode;
/// OpenAI's Codex CLI.
pub const CODEX: &dyn Agent = &codex::Codex;
/// Google's Gemini CLI.
pub const GEMINI: &dyn Agent = &gemini::Gemini;
/// Every coding agent.
pub const AGENTS: [&dyn Agent; 3] = [CLAUDE_CODE, CODEX, GEMINI];

/// Returns the agent that has this [subcommand](crate::Names::subcommand).
pub fn named(name: &str) -> Option<&'static dyn Agent> {
    AGENTS
        .into_iter()
        .find(|agent| agent.names().subcommand == name)
}
