version: 1

plugins:
  # Writes each event to data/audit/PROFILE/events.jsonl, beside this file.
  audit:
    builtin: jsonl

  # A guard. If it hangs or crashes, the call is blocked too.
  rules:
    builtin: policy
    config:
      rules:
        - when: 'tool == "terminal" && args.command.matches("git push.*--force")'
          block: No forced pushes.

profiles:
  # Every profile gets these, ahead of its own.
  "*":
    plugins: [audit, rules]
