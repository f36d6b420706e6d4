version: 1

plugins:
  # Writes each event to data/audit/PROFILE/events.jsonl, beside this file, with secrets masked.
  # Each profile keeps its newest 500 MiB or so.
  audit:
    builtin: jsonl
    capture: redacted
    config: {rotate_at: 100MiB, keep: 4}

  # A guard. If it hangs or crashes, the call is blocked too.
  rules:
    builtin: policy
    config:
      rules:
        - when: 'tool == "terminal" && args.command.matches("git[^;&|]* push[^;&|]* (--force|-[a-z]*f|[+])")'
          block: No forced pushes.

profiles:
  # Every profile gets these, ahead of its own.
  "*":
    plugins: [audit, rules]
