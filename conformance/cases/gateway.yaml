# What a full gateway client does. These need the scripted gateway, which docs/conformance.md specifies. The steps are
# described in src/gateway/steps.rs.

- name: deciding/a-verdict-is-applied
  steps:
    - serve: &guarded {pre_tool_call: {decider: {fail_closed: true}}}
    - start
    - fire: &call {hook: pre_tool_call, payload: {tool_name: terminal, args: {command: ls}, note: hi}}
    - asked: {fields: [args, note, tool_name], answer: {verdict: ask}}
    - verdict: {verdict: ask, cause: policy}
- name: deciding/a-hook-that-nobody-wants-costs-no-call
  steps:
    - serve: {pre_tool_call: {decider: {fail_closed: true, tools: ["mcp_*"]}}}
    - start
    - fire: *call
    - verdict: {verdict: allow}
    - not_asked
- name: deciding/an-unknown-verdict-is-a-failure
  steps:
    - serve: {pre_tool_call: {decider: {fail_closed: true}}}
    - start
    - fire: *call
    - asked: {answer: {verdict: from-a-later-version}}
    - verdict: {verdict: block, cause: failure}

- name: budgets/a-silent-broker-blocks-a-guarded-call
  steps:
    - serve: {pre_tool_call: {budget_ms: 300, decider: {fail_closed: true}}}
    - start
    - fire: *call
    - asked: {most_time_left_ms: 300}
    - verdict: {verdict: block, cause: failure}
- name: budgets/a-silent-broker-skips-any-other
  steps:
    - serve: {pre_tool_call: {budget_ms: 300, decider: {}}}
    - start
    - fire: *call
    - verdict: {verdict: allow}

- name: plans/a-stale-plan-has-the-call-sent-again-whole
  steps:
    - serve: {pre_tool_call: {decider: {fail_closed: true, fields: [args]}}}
    - start
    - fire: *call
    - asked: {fields: [args], quotes_plan: true, stale: true}
    - asked: {fields: [args, note, tool_name], answer: {verdict: block}}
    - verdict: {verdict: block, cause: policy}
- name: plans/with-no-plan-and-no-broker-a-tool-call-blocks
  steps: [start, fire: *call, verdict: {verdict: block, cause: failure}]
- name: plans/the-saved-plan-says-what-blocks
  steps:
    - serve: {pre_tool_call: {budget_ms: 300, decider: {fail_closed: true, tools: [terminal]}}}
    - start
    - stop
    - start
    - fire: {hook: pre_tool_call, payload: {tool_name: read_file, args: {}}}
    - verdict: {verdict: allow}
    - fire: *call
    - verdict: {verdict: block, cause: failure}
- name: plans/a-guarded-call-outlasts-a-restart
  steps:
    - serve: *guarded
    - start
    - stop
    - fire: *call
    - serve: *guarded
    - asked: {answer: {verdict: allow}}
    - verdict: {verdict: allow}

- name: settled/the-event-has-its-final-value-and-outcome
  steps:
    - serve: {pre_tool_call: {decider: {}, observer: {fields: [args]}}}
    - start
    - fire: *call
    - asked: {answer: {verdict: allow, value: {command: pwd}}}
    - verdict: {verdict: allow, value: {command: pwd}}
    - published: {sequence: 1, payload: {args: {command: pwd}}, verdict: allow}

- name: buffering/events-wait-for-the-broker-in-order
  steps:
    - serve: &observed {post_tool_call: {observer: {}}}
    - start
    - stop
    - fire: &first {hook: post_tool_call, payload: {result: first}}
    - verdict: {verdict: allow}
    - fire: {hook: post_tool_call, payload: {result: second}}
    - verdict: {verdict: allow}
    - serve: *observed
    - published: {sequence: 1, payload: {result: first}}
    - published: {sequence: 2, payload: {result: second}}
- name: buffering/what-was-not-acknowledged-is-sent-again
  steps:
    - serve: *observed
    - start
    - fire: *first
    - published: {sequence: 1, unacknowledged: true}
    - stop
    - serve: *observed
    - published: {sequence: 1, payload: {result: first}}

- name: close/it-flushes-and-says-goodbye
  steps: [serve: *observed, start, fire: *first, end_input, published: {sequence: 1}, goodbye, exit]
