//! What the plugin decides. This is the file to change.

use serde_json::Value;

/// Why a tool call must not run, if it must not.
pub fn objection(tool: &str, args: &Value) -> Option<&'static str> {
    let command = args["command"].as_str()?;
    (tool == "terminal" && command.contains("--force")).then_some("No forced pushes.")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::objection;

    #[test]
    fn only_a_forced_push_is_blocked() {
        assert!(objection("terminal", &json!({"command": "git push --force"})).is_some());
        assert!(objection("terminal", &json!({"command": "git push"})).is_none());
    }
}
