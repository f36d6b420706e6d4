# What an SDK does for its users. These need the scripted test plugin, which docs/conformance.md specifies.

- name: verdicts/allow
  steps:
    - call: {hook: pre_tool_call, payload: {args: {}, script: {}}}
    - reply: {to: pre_tool_call, outcome: allow, value: []}
- name: verdicts/block
  steps:
    - call: {hook: pre_tool_call, payload: {args: {}, script: {block: "Nö.\n"}}}
    - reply: {to: pre_tool_call, outcome: block, message: "Nö.\n"}
- name: verdicts/ask
  steps:
    - call: {hook: pre_tool_call, payload: {args: {}, script: {ask: "Sure?"}}}
    - reply: {to: pre_tool_call, outcome: ask, message: "Sure?"}
- name: verdicts/context
  steps:
    - call: {hook: pre_llm_call, payload: {script: {context: Be brief.}}}
    - reply: {to: pre_llm_call, outcome: allow, context: Be brief.}

- name: values/text-is-replaced
  steps:
    - call: {hook: transform_llm_output, payload: {response_text: Hi, script: {text: "\"Hello\" \U0001F600"}}}
    - reply: {to: transform_llm_output, outcome: allow, value: ["\"Hello\" \U0001F600"]}
- name: values/the-empty-string-is-a-value
  steps:
    - call: {hook: transform_llm_output, payload: {response_text: Hi, script: {text: ""}}}
    - reply: {to: transform_llm_output, outcome: allow, value: [""]}
- name: values/numbers-stay-exact
  steps:
    - call:
        hook: pre_tool_call
        payload: {script: {set: marked}}
        raw: {args: '{"odd": 9007199254740993, "huge": 1180591620717411303425, "whole": 3.0}'}
    - reply: {to: pre_tool_call, outcome: allow, value_has: ["9007199254740993", "1180591620717411303425", "3.0", marked]}
- name: values/settings-follow-the-last-welcome
  steps:
    - welcome: {word: renewed}
    - call: {hook: pre_tool_call, payload: {args: {}, script: {tell: config}}}
    - reply: {to: pre_tool_call, message: renewed}

- name: concurrency/a-slow-call-holds-up-no-other
  needs: [concurrency]
  steps:
    - call: {label: slow, hook: pre_tool_call, payload: {args: {}, script: {sleep_ms: 600000}}}
    - ask: {label: quick, hook: pre_tool_call, payload: {args: {}, script: {}}}
- name: concurrency/observed-events-keep-their-order
  steps:
    - observe: {label: a, hook: post_tool_call, payload: {script: {sleep_ms: 100, note: a}}}
    - gap: lost
    - observe: {label: b, hook: post_tool_call, payload: {script: {note: b}}}
    - reply: {to: a}
    - reply: {to: b}
    - call: &notes {label: notes, hook: pre_tool_call, payload: {args: {}, script: {tell: notes}}}
    - reply: {to: notes, message: a gap b}

- name: lanes/a-stalled-observer-holds-up-no-call
  needs: [lanes]
  steps:
    - observe: {label: begun, hook: post_tool_call}
    - observe: {label: stalled, hook: post_tool_call, payload: {script: {stall_ms: 600000}}}
    - reply: {to: begun}
    - ask: {label: first, hook: pre_tool_call, payload: {args: {}, script: {sleep_ms: 100}}}
    - ask: {label: second, hook: pre_tool_call, payload: {args: {}, script: {}}}

- name: invocations/a-tool-gives-its-result
  needs: [invoking]
  steps:
    - invoke: &echo {label: echo, tool: scripted, payload: {args: {}, script: {text: "Nö.\n"}}}
    - reply: {to: echo, outcome: allow, value: ["Nö.\n"]}
- name: invocations/a-command-is-not-the-tool-of-its-name
  needs: [invoking]
  steps:
    - invoke: {label: it, command: scripted, payload: {text: "one two"}}
    - reply: {to: it, outcome: allow, value: ["one two"]}
- name: invocations/a-handler-that-fails-gives-an-error
  needs: [invoking]
  steps:
    - invoke: {label: it, tool: scripted, payload: {args: {}, script: {fail: true}}}
    - reply: {to: it, outcome: error}
    - invoke: *echo
    - reply: {to: echo, outcome: allow}
- name: invocations/one-that-is-slow-or-cancelled-holds-up-no-other
  needs: [invoking]
  steps:
    - invoke: {label: slow, tool: scripted, payload: {args: {}, script: {sleep_ms: 600000}}}
    - invoke: *echo
    - reply: {to: echo, outcome: allow}
    - cancel: slow
    - invoke: *echo
    - reply: {to: echo, outcome: allow}
- name: invocations/a-stalled-tool-holds-up-no-call
  needs: [invoking]
  steps:
    - invoke: {label: stalled, tool: scripted, payload: {args: {}, script: {stall_ms: 600000}}}
    - ask: {label: first, hook: pre_tool_call, payload: {args: {}, script: {sleep_ms: 100}}}
    - ask: {label: second, hook: pre_tool_call, payload: {args: {}, script: {}}}

# The kit's result lists what it has received: the kind, the tool, and the event's profile, source, session and depth.
- name: callbacks/one-names-its-event-and-gets-the-result
  needs: [calling-back]
  steps:
    - invoke: {label: it, tool: scripted, callback_depth: 2, payload: {args: {}, script: {dispatch: todo}}}
    - reply: {to: it, value: ["dispatch_tool todo conformance kit session-1 2"]}
- name: callbacks/a-refusal-reaches-the-handler
  needs: [calling-back]
  steps:
    - invoke: {label: it, tool: scripted, payload: {args: {}, script: {dispatch: refused}}}
    - reply: {to: it, outcome: error}
- name: callbacks/one-that-waits-holds-up-no-call-and-no-other
  needs: [calling-back]
  steps:
    - invoke: {label: waiting, tool: scripted, payload: {args: {}, script: {dispatch: hanging}}}
    - call: {label: guard, hook: transform_tool_result, payload: {result: "", script: {dispatch: todo}}}
    - reply: {to: guard, value: ["dispatch_tool todo conformance kit session-1 0"]}

- name: resume/it-reconnects-and-drops-repeats
  steps:
    - observe: &first {label: a, hook: post_tool_call, payload: {script: {note: a}}}
    - reply: {to: a}
    - close
    - return
    - observe: *first
    - observe: {label: b, hook: post_tool_call, payload: {script: {note: b}}}
    - reply: {to: a}
    - reply: {to: b}
    - call: *notes
    - reply: {to: notes, message: a b}

- name: retries/the-session-waits-and-the-event-is-handled-again
  needs: [retry]
  steps:
    - observe: &refused {label: a, hook: post_tool_call, payload: {script: {retry_once_ms: 20, note: a}}}
    - observe: &behind {label: b, hook: post_tool_call, payload: {script: {note: b}}}
    - observe: {label: c, hook: post_tool_call, payload: {session_id: other, script: {note: c}}}
    - reply: {to: a, outcome: retry, retry_after_ms: 20}
    - reply: {to: b, outcome: retry}
    - reply: {to: c, outcome: allow}
    - observe: {label: a, resumes: true, hook: post_tool_call, payload: {script: {retry_once_ms: 20, note: a}}}
    - observe: *behind
    - reply: {to: a, outcome: allow}
    - reply: {to: b, outcome: allow}
    - call: *notes
    - reply: {to: notes, message: c a b}
- name: retries/the-event-need-not-come-again
  needs: [retry]
  steps:
    - observe: *refused
    - observe: *behind
    - reply: {to: a, outcome: retry}
    - reply: {to: b, outcome: retry}
    - observe: *behind
    - reply: {to: b, outcome: retry}
    - observe: {label: b, resumes: true, hook: post_tool_call, payload: {script: {note: b}}}
    - reply: {to: b, outcome: allow}
    - call: *notes
    - reply: {to: notes, message: b}
- name: retries/an-older-broker-gets-none
  needs: [retry]
  steps:
    - older_broker
    - observe: *refused
    - reply: {to: a, outcome: allow}
    - call: *notes
    - reply: {to: notes, message: a}
- name: retries/the-other-sessions-of-a-batch-go-on
  needs: [batches, retry]
  steps:
    - batch:
        - {label: before, hook: post_tool_call, payload: {script: {note: before}}}
        - *refused
        - *behind
        - {label: c, hook: post_tool_call, payload: {session_id: other, script: {note: c}}}
    - reply: {to: before, outcome: allow}
    - reply: {to: a, outcome: retry}
    - reply: {to: b, outcome: retry}
    - reply: {to: c, outcome: allow}
    - observe: {label: b, resumes: true, hook: post_tool_call, payload: {script: {note: b}}}
    - reply: {to: b, outcome: allow}
    - call: *notes
    - reply: {to: notes, message: before c b}

- name: failures/a-handler-fails-one-call
  steps:
    - call: {label: failing, hook: pre_tool_call, payload: {args: {}, script: {fail: true}}}
    - reply: {to: failing, outcome: error}
    - call: {label: next, hook: pre_tool_call, payload: {args: {}, script: {}}}
    - reply: {to: next, outcome: allow}
- name: failures/an-observer-fails-one-event
  steps:
    - observe: {label: failing, hook: post_tool_call, payload: {script: {fail: true}}}
    - observe: {label: next, hook: post_tool_call}
    - reply: {to: failing, outcome: error}
    - reply: {to: next, outcome: allow}
- name: failures/an-observer-fails-one-event-of-a-batch
  needs: [batches]
  steps:
    - batch:
        - {label: a, hook: post_tool_call, payload: {script: {note: a}}}
        - {label: b, hook: post_tool_call, payload: {script: {note: b}}}
        - {label: failing, hook: post_tool_call, payload: {script: {fail: true}}}
        - {label: c, hook: post_tool_call, payload: {script: {note: c}}}
        - {label: d, hook: post_tool_call, payload: {script: {note: d}}}
    - reply: {to: a, outcome: allow}
    - reply: {to: b, outcome: allow}
    - reply: {to: failing, outcome: error}
    - reply: {to: c, outcome: allow}
    - reply: {to: d, outcome: allow}
    - call: *notes
    - reply: {to: notes, message: a b c d}
