//! What the plugin decides. This is the file to change.

use std::error::Error;

use serde_json::Value;

/// Returns the reason why a tool call must not run, or `None` if it may run. An error means that
/// the guard cannot tell.
pub fn objection(tool: &str, args: &Value) -> Result<Option<String>, Box<dyn Error>> {
    if tool != "terminal" {
        return Ok(None);
    }
    let command = args["command"].as_str().ok_or("the command is not text")?;
    let words: Vec<&str> = command.split_whitespace().collect();
    let is_forced = words.contains(&"--force") || words.contains(&"-f");
    if words.contains(&"push") && is_forced {
        return Ok(Some("No forced pushes.".to_owned()));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::objection;

    #[test]
    fn only_a_forced_push_is_blocked() {
        let forced = json!({"command": "git push --force"});
        assert!(objection("terminal", &forced).unwrap().is_some());

        let plain = json!({"command": "git push"});
        assert!(objection("terminal", &plain).unwrap().is_none());
    }

    #[test]
    fn an_unreadable_command_is_not_allowed() {
        assert!(objection("terminal", &json!({"command": 7})).is_err());
    }
}
