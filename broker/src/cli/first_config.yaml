version: 1

plugins:
  # Writes each event to data/audit/PROFILE/events.jsonl, beside this file.
  audit:
    builtin: jsonl

  # A guard: any Hermes shell hook. This one blocks by exit code 2. If it hangs or crashes, the call is blocked too.
  no-force:
    exec: [sh, -c, 'if grep -q "git push.*--force"; then echo "No forced pushes." >&2; exit 2; fi']
    hooks:
      pre_tool_call: {role: veto, tools: [terminal]}

profiles:
  # Every profile gets these, ahead of its own.
  "*":
    plugins: [audit, no-force]
