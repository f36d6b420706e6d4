//! A guard that blocks forced pushes.

use std::process::ExitCode;

use hookwire_sdk::{Answer, Event, Plugin, Result, hooks::PreToolCall};

fn main() -> ExitCode {
    plugin().run()
}

fn plugin() -> Plugin {
    Plugin::new().decide("pre_tool_call", no_force)
}

async fn no_force(event: Event) -> Result<Answer> {
    let call: PreToolCall = event.parse()?;
    if call.tool_name != "terminal" {
        return Ok(Answer::allow());
    }
    // An error fails the call, which blocks it. Allowing what cannot be read would let through
    // everything that this guard has not foreseen.
    let command: String = call.args.get("command")?.ok_or("the call has no command")?;
    let words: Vec<&str> = command.split_whitespace().collect();
    if words.contains(&"push") && (words.contains(&"--force") || words.contains(&"-f")) {
        return Ok(Answer::block("No forced pushes."));
    }
    Ok(Answer::allow())
}

#[cfg(test)]
mod tests {
    use hookwire_sdk::Harness;
    use serde_json::{Value, json};

    use super::*;

    async fn decide(args: Value) -> Result<Answer> {
        let call = json!({"tool_name": "terminal", "args": args});
        Harness::new(plugin()).decide("pre_tool_call", call).await
    }

    #[tokio::test]
    async fn only_a_forced_push_is_blocked() -> Result<()> {
        let forced = decide(json!({"command": "git push --force"})).await?;
        assert_eq!(forced, Answer::block("No forced pushes."));
        let plain = decide(json!({"command": "git push"})).await?;
        assert_eq!(plain, Answer::allow());
        Ok(())
    }

    #[tokio::test]
    async fn a_call_without_a_command_fails() {
        assert!(decide(json!({})).await.is_err());
    }
}
