# The broker whose JSON output, routes and metrics are recorded beside this file.
version: 1
budgets: {pre_tool_call: 60s, pre_llm_call: 60s}
listen: {http: "127.0.0.1:0"}
plugins:
  audit: {builtin: jsonl}
  rules:
    builtin: policy
    hooks: {pre_tool_call: {role: veto, deadline: 30s}}
    config:
      rules:
        - {when: 'args.command.contains("--force")', block: Nothing by force.}
        - {when: 'args.command.contains("deploy")', ask: Deploy?}
  stricter:
    builtin: policy
    mode: shadow
    hooks: {pre_tool_call: {role: veto, deadline: 30s}}
    config:
      rules: [{when: 'args.command.contains("deploy")', block: No deploys.}]
  limit:
    exec: [echo, '{"action": "modify", "args": {"timeout": 30}}']
    hooks: {pre_tool_call: {role: transform, tools: [terminal], deadline: 30s}}
  memory:
    exec: [echo, '{"context": "The user likes tea."}']
    hooks: {pre_llm_call: {role: transform, deadline: 30s}}
  broken:
    exec: [sh, -c, "exit 1"]
    hooks:
      pre_tool_call: {role: veto, tools: [patch], deadline: 30s}
      pre_llm_call: {role: transform, deadline: 30s}
profiles:
  work: {plugins: [audit, limit, rules, stricter, memory, broken]}
  home: {plugins: [audit]}
