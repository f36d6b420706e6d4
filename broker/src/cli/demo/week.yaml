version: 1
# The recording does not name its providers, so the models get their makers' list prices here.
history:
  prices:
    claude-sonnet-4-5: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}
    gpt-5-mini: {input: 0.25, output: 2, cache_read: 0.025}
    gemini-2.5-flash: {input: 0.3, output: 2.5, cache_read: 0.03}
plugins:
  rules:
    builtin: policy
    config: {presets: [git, filesystem, secrets, self]}
  time-limit:
    exec: [sh, -c, 'if grep -q test; then echo "{\"action\": \"modify\", \"args\": {\"timeout\": 120}}"; fi']
    hooks:
      pre_tool_call: {role: transform, tools: [terminal]}
profiles:
  work: {plugins: [time-limit, rules]}
  research: {plugins: [rules]}
  support: {plugins: [rules]}
