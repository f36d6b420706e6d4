//! The sentinel: a shell hook in Hermes's own settings that blocks every tool call.
//!
//! The bridge discards the sentinel's block from each call that it judges. So tools stop exactly
//! when the bridge is not there (promise P3). The hook needs no file of ours, so deleting hookwire
//! cannot switch it off.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::files::without_bom;

/// How the block's message begins. The bridge recognises the block by these words.
pub(super) const SIGNATURE: &str = "Blocked by the hookwire sentinel";
/// The hook on which the sentinel runs.
pub(super) const HOOK: &str = "pre_tool_call";

/// Returns the shell command, which prints a block.
fn command() -> String {
    let message = format!(
        "{SIGNATURE} because Hermes has not loaded the bridge. \
         Run `hookwire hermes enable --all`, and restart Hermes."
    );
    let block = json!({"action": "block", "message": message});
    format!("/bin/sh -c 'echo \"$0\"' '{block}'")
}

/// Whether an entry of `hooks`, or an approval, belongs to the sentinel of any version.
pub(super) fn is_sentinel(entry: &Value) -> bool {
    entry["command"]
        .as_str()
        .is_some_and(|command| command.contains(SIGNATURE))
}

/// Returns the entry for `hooks.pre_tool_call`. With `fail_closed`, Hermes also blocks the call if
/// it cannot run the command.
pub(super) fn entry() -> Value {
    json!({"command": command(), "fail_closed": true})
}

/// Returns the text of `shell-hooks-allowlist.json` with an approval of this version's sentinel.
pub(super) fn add_approval(allowlist: &str) -> Result<String> {
    let approval = json!({"event": HOOK, "command": command()});
    replace_approvals(allowlist, &[approval])
}

/// Returns the text of `shell-hooks-allowlist.json` with no approval of any sentinel.
pub(super) fn remove_approval(allowlist: &str) -> Result<String> {
    // A file that does not mention the sentinel is left alone, even if it is damaged.
    if !allowlist.contains(SIGNATURE) {
        return Ok(allowlist.to_owned());
    }
    replace_approvals(allowlist, &[])
}

/// Replaces the approvals of sentinels with `wanted`. The user's own approvals are kept.
fn replace_approvals(allowlist: &str, wanted: &[Value]) -> Result<String> {
    const NO_LIST: &str = "it has no list of `approvals`";

    let text = without_bom(allowlist).trim();
    let mut document = if text.is_empty() {
        json!({})
    } else {
        serde_json::from_str(text).context("it is not valid JSON")?
    };
    let members = document.as_object_mut().context(NO_LIST)?;
    let approvals = members.entry("approvals").or_insert(json!([]));
    let approvals = approvals.as_array_mut().context(NO_LIST)?;

    // Returning the same text keeps the file's layout when there is nothing to change.
    let existing = approvals.iter().filter(|approval| is_sentinel(approval));
    if existing.eq(wanted) {
        return Ok(allowlist.to_owned());
    }
    approvals.retain(|approval| !is_sentinel(approval));
    approvals.extend_from_slice(wanted);
    Ok(format!("{document:#}\n"))
}
