//! The configuration of the soak's broker.

use std::net::SocketAddr;

use crate::soak::{CROWD, QUIET_PROFILES};

/// The broker's configuration. A new `generation` changes the guard's settings and the environment
/// of one observer, so that a reload has work to do.
///
/// The queues are small enough for a flood to overflow them, and hold far more than a quiet profile
/// sends during any fault.
pub(super) fn config(backend: SocketAddr, generation: u32, is_quick: bool) -> String {
    let profiles: String = QUIET_PROFILES
        .map(|number| format!("p{number}: {{plugins: [guard, memory, durable, tracer]}}, "))
        .collect();
    // A quick soak runs on a debug build, and perhaps on a busy machine. There, tracing the crowd's
    // events would cost time, and the default deadline would be a test of speed.
    let (crowds_tracer, deadline) = if is_quick {
        ("", "4s")
    } else {
        ("tracer", "1s")
    };
    format!(
        r#"plugins:
  guard:
    builtin: policy
    hooks: {{pre_tool_call: {{role: veto, deadline: {deadline}}}}}
    config: {{rules: [{{when: args.forbidden, block: No {generation}.}}]}}
  memory:
    command: ['${{BENCH}}', recorder, memory]
    hooks: {{'*': observe}}
    queue: {{events: 8192}}
    env: {{GENERATION: '{generation}'}}
  durable:
    command: ['${{BENCH}}', recorder, durable]
    hooks: {{'*': observe}}
    delivery: durable
    queue: {{events: 8192}}
    shared: true
  tracer:
    builtin: tracer
    shared: true
    config: {{otlp: {{endpoint: 'http://{backend}'}}}}
profiles: {{{profiles}p{CROWD}: {{plugins: [guard, memory, durable, {crowds_tracer}]}}}}
closing: {{idle_turn: 3s, idle_session: 3s}}
"#
    )
}
