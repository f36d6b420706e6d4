//! The fuzzer's entry to the code that reads a shell hook's answer.

use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::FutureExt;
use hookwire_sdk::{Answer, Harness, Plugin, Result};

use super::{directive, process::Finished};

/// The answer to a tool call, from a script that ended with `code` and printed `stdout`.
pub fn read_shell_reply(code: i32, stdout: &[u8]) -> Result<Answer> {
    let script = Finished {
        status: ExitStatus::from_raw(code << 8),
        stdout: stdout.to_vec(),
        stderr: String::new(),
    };

    // The SDK turns a handler's panic into an error, which would hide the panic from the fuzzer.
    let has_returned = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&has_returned);
    let plugin = Plugin::new().decide("*", move |event| {
        let answer = directive::answer(&event, &script);
        flag.store(true, Ordering::Relaxed);
        std::future::ready(answer)
    });

    let harness = Harness::new(plugin);
    let decided = harness.decide("pre_tool_call", r#"{"args": {"n": 1}}"#);
    let answer = decided
        .now_or_never()
        .expect("the handler waits for nothing");
    assert!(has_returned.load(Ordering::Relaxed), "the handler panicked");
    answer
}
