//! What the plugin decides. This is the file to change.

use std::error::Error;

use serde_json::Value;

/// Why a tool call must not run, if it must not. An error means that it cannot tell.
pub fn objection(tool: &str, args: &Value) -> Result<Option<String>, Box<dyn Error>> {
    if tool != "terminal" {
        return Ok(None);
    }
    let command = args["command"].as_str().ok_or("the command is not text")?;
    let has = |word| command.split_whitespace().any(|it| it == word);
    Ok((has("push") && (has("--force") || has("-f"))).then(|| "No forced pushes.".to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::objection;

    #[test]
    fn only_a_forced_push_is_blocked() {
        assert!(
            objection("terminal", &json!({"command": "git push --force"}))
                .unwrap()
                .is_some()
        );
        assert!(
            objection("terminal", &json!({"command": "git push"}))
                .unwrap()
                .is_none()
        );
    }

    #[test]
    fn an_unreadable_command_is_not_allowed() {
        assert!(objection("terminal", &json!({"command": 7})).is_err());
    }
}
