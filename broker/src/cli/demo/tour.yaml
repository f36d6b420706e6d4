version: 1
plugins:
  audit:
    builtin: jsonl
  no-code:
    exec: [sh, -c, 'echo "{\"action\": \"block\", \"message\": \"No code may run in this profile.\"}"']
    hooks:
      pre_tool_call: {role: veto, tools: [execute_code]}
  time-limit:
    exec: [sh, -c, 'echo "{\"action\": \"modify\", \"args\": {\"timeout\": 30}}"']
    hooks:
      pre_tool_call: {role: transform, tools: [terminal]}
  hung-guard:
    exec: [sleep, "60"]
    hooks:
      pre_tool_call: {role: veto, tools: [write_file], deadline: 300ms}
profiles:
  alpha: {plugins: [audit, time-limit, hung-guard]}
  beta: {plugins: [audit, no-code]}
