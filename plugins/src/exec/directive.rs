//! Reads what a shell hook said, in Hermes's dialect (`action`) and in Claude Code's (`decision`).

use hookwire_sdk::{Answer, Event, Object, Result, proto::wire};

use super::process::Finished;

const BLOCKING_EXIT_CODE: i32 = 2;
/// Keys that other hosts take for a verdict. Reading one as "nothing to say" would let the call through.
const FOREIGN_KEYS: [&str; 5] = [
    "hookSpecificOutput",
    "permissionDecision",
    "permission",
    "continue",
    "block",
];

pub(super) fn answer(event: &Event, script: &Finished) -> Result<Answer> {
    let printed = parse(event, &script.stdout);
    let blocks = |answer: &Answer| answer.verdict() == hookwire_sdk::proto::v1::Verdict::Block;
    match script.status.code() {
        Some(0) => printed,
        // In Hermes a printed block counts whatever the exit code.
        _ if printed.as_ref().is_ok_and(blocks) => printed,
        Some(BLOCKING_EXIT_CODE) => Ok(Answer::block(script.stderr.as_str())),
        _ if script.stderr.is_empty() => {
            Err(format!("the script ended with {}", script.status).into())
        }
        _ => Err(format!(
            "the script ended with {}: {}",
            script.status,
            wire::cut(script.stderr.clone(), 400)
        )
        .into()),
    }
}

fn parse(event: &Event, stdout: &[u8]) -> Result<Answer> {
    let stdout = String::from_utf8_lossy(stdout);
    let stdout = stdout.trim_start_matches('\u{feff}').trim();
    if stdout.is_empty() {
        return Ok(Answer::allow());
    }
    let said: Object = serde_json::from_str(stdout)
        .map_err(|_| "the script printed something other than one JSON object")?;
    let text = |key: &str| {
        said.get::<String>(key)
            .map_err(|_| format!("the script's `{key}` is not a string"))
    };
    let verb = |key: &str| text(key).map(|verb| verb.unwrap_or_default().trim().to_lowercase());
    // A block stands even if its message is unusable; the broker then supplies one.
    let message = |keys: [&str; 2]| {
        keys.iter()
            .find_map(|key| text(key).ok()?.filter(|it| !it.is_empty()))
            .unwrap_or_default()
    };
    let blocks = |verb: &str| verb == "block" || (verb == "continue" && event.hook == "pre_verify");

    let answer = match (verb("action")?.as_str(), verb("decision")?.as_str()) {
        (action, _) if blocks(action) => return Ok(Answer::block(message(["message", "reason"]))),
        (_, decision) if blocks(decision) => {
            return Ok(Answer::block(message(["reason", "message"])));
        }
        // Hermes's `approve` sends the call to a human.
        ("approve", _) | (_, "approve") => Answer::ask(message(["message", "reason"])),
        ("modify", _) | (_, "modify") => modify(event, &said)?,
        ("" | "allow", "" | "allow") => Answer::allow(),
        _ => {
            return Err(
                "the script's `action` or `decision` is none of block, approve, modify and allow"
                    .into(),
            );
        }
    };
    if let Some((key, _)) = said
        .iter()
        .find(|&member| FOREIGN_KEYS.contains(&member.0) && member != ("continue", "true"))
    {
        return Err(format!(
            "the script printed `{key}`, which Hermes does not know; print an `action`"
        )
        .into());
    }
    Ok(
        match text("context")?.filter(|context| !context.trim().is_empty()) {
            Some(context) => answer.with_context(context),
            None => answer,
        },
    )
}

/// A shallow merge: the arguments that the script does not name stay as they are.
fn modify(event: &Event, said: &Object) -> Result<Answer> {
    if event.call().is_none_or(|call| call.field != "args") {
        return Err(format!(
            "the script said `modify`, but `{}` has no arguments",
            event.hook
        )
        .into());
    }
    let changes = ["args", "tool_input"]
        .iter()
        .find_map(|key| said.get::<Object>(key).ok()?);
    let mut args: Object = event.field("args")?.unwrap_or_default();
    args.merge(changes.ok_or("the script said `modify` without an object in `args`")?);
    Answer::replace(&args)
}

/// The answer to a tool call, from a script that ended with this code and printed this.
#[cfg(feature = "fuzzing")]
pub fn read_shell_reply(code: i32, stdout: &[u8]) -> Result<Answer> {
    let status = std::os::unix::process::ExitStatusExt::from_raw(code << 8);
    let script = Finished {
        status,
        stdout: stdout.to_vec(),
        stderr: String::new(),
    };
    let plugin = hookwire_sdk::Plugin::new().decide("*", move |event| {
        std::future::ready(answer(&event, &script))
    });
    let decided = async {
        hookwire_sdk::Harness::new(plugin)
            .decide("pre_tool_call", r#"{"args": {"n": 1}}"#)
            .await
    };
    let answer = futures::FutureExt::now_or_never(decided).expect("nothing is awaited");
    answer.inspect_err(|error| assert_ne!(error.to_string(), "its handler panicked"))
}
