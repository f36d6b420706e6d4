//! The sentinel: a shell hook of Hermes's own that blocks every tool call.
//!
//! The bridge discards the sentinel's block from each call that it judges. So tools stop exactly when the bridge is not
//! there. The hook needs no file of ours, so that nothing can be deleted from under it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

/// How the block's message begins. The bridge recognises the block by these words.
pub(super) const SIGNATURE: &str = "Blocked by the hookwire sentinel";
pub(super) const HOOK: &str = "pre_tool_call";

fn command() -> String {
    let message = format!(
        "{SIGNATURE} because Hermes has not loaded the bridge. Run `hookwire hermes enable --all`, and restart Hermes."
    );
    format!(
        "/bin/sh -c 'echo \"$0\"' '{}'",
        json!({"action": "block", "message": message})
    )
}

/// Whether an entry of `hooks`, or an approval, is that of any version's sentinel.
pub(super) fn is_sentinel(entry: &Value) -> bool {
    entry["command"]
        .as_str()
        .is_some_and(|command| command.contains(SIGNATURE))
}

/// The entry in `hooks.pre_tool_call`. With `fail_closed`, Hermes also blocks if it cannot run the command.
pub(super) fn entry() -> Value {
    json!({"command": command(), "fail_closed": true})
}

/// The text of `shell-hooks-allowlist.json`, with an approval of the sentinel or with none. No other is touched.
pub(super) fn set_approval(allowlist: &str, is_approved: bool) -> Result<String> {
    let text = allowlist.trim_start_matches('\u{feff}').trim();
    let mut document = if text.is_empty() {
        json!({})
    } else {
        serde_json::from_str(text).context("it is not valid JSON")?
    };
    let approvals = document
        .as_object_mut()
        .map(|it| it.entry("approvals").or_insert(json!([])));
    let approvals = approvals
        .and_then(Value::as_array_mut)
        .context("it has no list of `approvals`")?;
    let approval = json!({"event": HOOK, "command": command()});
    let found: Vec<_> = approvals.iter().filter(|it| is_sentinel(it)).collect();
    if found == Vec::from_iter(is_approved.then_some(&approval)) {
        return Ok(allowlist.to_owned());
    }
    approvals.retain(|it| !is_sentinel(it));
    approvals.extend(is_approved.then_some(approval));
    Ok(format!("{document:#}\n"))
}
