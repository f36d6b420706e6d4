//! Blocks forced pushes, and logs each tool's result.

use hookwire_sdk::{Answer, Plugin, hooks::PostToolCall, hooks::PreToolCall};

fn main() -> std::process::ExitCode {
    Plugin::new()
        .decide("pre_tool_call", |event| async move {
            let call: PreToolCall = event.parse()?;
            let command: String = call.args.get("command")?.unwrap_or_default();
            Ok(if command.contains("--force") {
                Answer::block("No forced pushes.")
            } else {
                Answer::allow()
            })
        })
        .observe("post_tool_call", |event| async move {
            let result: PostToolCall = event.parse()?;
            println!("{} ended with {}", result.tool_name, result.status);
            Ok(())
        })
        .run()
}
