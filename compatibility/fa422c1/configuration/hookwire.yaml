# Every key of the release, and every word that a key may choose from. The file is only checked, and never served.
version: 1

x-anchors:
  guard: &guard {pre_tool_call: veto}

hermes_home: hermes
unlisted_profiles: allow
budgets: {pre_tool_call: 3s, pre_deploy: 2s}
limits: {unlisted_profiles: 16, unresponsive: 20s, drain: 2s}
closing: {after_error: 5s, idle_turn: 10m, idle_session: 2h, sessions: 1000}
redact: {patterns: ['TICKET-\d+'], keys: [pin]}

hooks:
  pre_deploy:
    veto: [block, ask]
    transform: object
    field: manifest
    fail_closed: true
    tool: true
    by_name: true
    metadata: [cluster]
    content: [manifest]
  transform_banner: {transform: text, field: banner}
  pre_briefing: {transform: context}

listen:
  http: 127.0.0.1:0
  gateway:
    address: 127.0.0.1:0
    group: 0
    mode: 660
    tls: {cert: tls.crt, key: tls.key, client_ca: tls.ca}
    tokens:
      - {token: token-of-the-gateway, profiles: [work]}
      - {token_file: token.txt, profiles: ["*"]}
  admin:
    address: 127.0.0.1:0
    group: 0
    mode: 660
    tls: {cert: tls.crt, key: tls.key, client_ca: tls.ca}
    tokens: [{token: token-of-the-operator, profiles: ["*"]}]
  plugin:
    address: 127.0.0.1:0
    group: 0
    mode: 660
    tls: {cert: tls.crt, key: tls.key, client_ca: tls.ca}

store:
  nats:
    url: ["nats://127.0.0.1:4222", "tls://127.0.0.1:4223"]
    name: fleet
    partitions: 4
    consume: 0/2
    replicas: 3
    credentials_file: nats.creds
    token: token-of-the-fleet
    user: broker
    password: password-of-the-broker
    tls: {ca: tls.ca, cert: tls.crt, key: tls.key}

plugins:
  audit:
    builtin: jsonl
    config: {path: "{profile}.jsonl", rotate_at: 10MiB, keep: 5}
    shared: true
    delivery: durable
    queue: {events: 1000, bytes: 200MiB, age: 3days}
    capture: redacted
  rules:
    builtin: policy
    mode: enforce
    config:
      rules:
        - {when: 'args.command.contains("--force")', block: Nothing by force.}
        - {when: 'tool.startsWith("mcp_") && profile != "home" && session != ""', ask: Call an outside service?}
        - {when: 'tool == "kanban_complete"', schema: {required: [metadata]}}
  mask:
    builtin: redact
    config: {patterns: ['ORDER-\d+'], keys: [iban]}
  traces:
    builtin: tracer
    config:
      langfuse: {public_key: pk-lf-example, secret_key: sk-lf-example, base_url: "http://127.0.0.1:3000"}
      otlp: {endpoint: "http://127.0.0.1:4318", headers: {x-team: agents}}
      environment: staging
      release: "2026.1"
      project: agents
      sample_rate: 0.5
      max_chars: 4000
      prices:
        small-model: {input: 1, output: 5, cache_read: 0.1, cache_write: 1.25}
  script:
    exec: [sh, -c, "exit 0"]
    config: {matcher: "terminal|patch", timeout: 10s}
    hooks: *guard
  script_by_name:
    builtin: exec
    config: {command: [sh, -c, "exit 0"], hermes_home: "{profile_home}"}
    hooks: {<<: *guard, post_tool_call: observe}
  program:
    command: [sh, -c, "exit 0"]
    wrapper: [env]
    env: {NOTES: "${MARKER}/notes/{profile}", PRICE: $$5}
    env_from: {file: "{profile_home}/.env", keys: ["MY_*"]}
    transport: tcp
    delivery: memory
    queue: {events: 100, bytes: 1MiB}
    breaker: {failures: 3, cooldown: 2s}
    fields: [args]
    capture: full
    hooks:
      pre_tool_call:
        role: [transform, veto]
        tools: [terminal, "mcp_*"]
        deadline: 2s
        on_failure: skip
      pre_deploy: {role: veto, mode: shadow, on_failure: block}
      post_tool_call: track
      post_llm_call:
        role: observe
        fields: [model, conversation_history: {first: 1, last: 12}]
      on_session_end: {role: observe, capture: metadata}
  hosted_guard:
    hermes_plugin: guard
    python: ./describe-plugin
    role: decide
    ignore: [tool_execution, llm_execution]
    transport: unix
  hosted_observer:
    hermes_plugin: observer
    python: ./describe-plugin
    role: observe
  server:
    address: https://127.0.0.1:7450
    token_file: token.txt
    tls: {ca: tls.ca, cert: tls.crt, key: tls.key, server_name: localhost}
    hooks: *guard
  server_without_tls:
    address: 127.0.0.1:7451
    tls: false
    hooks: *guard
  server_on_socket:
    address: unix:guard.sock
    hooks: *guard
  client:
    token: token-of-the-client
    hooks: {"*": observe}

profiles:
  "*":
    plugins: [audit]
  work:
    plugins: [rules, mask, traces, script, script_by_name, program, hosted_guard, hosted_observer]
  home:
    plugins:
      - audit: {config: {keep: 2}}
      - rules: {mode: shadow}
      - server
      - server_without_tls
      - server_on_socket
      - client

canaries:
  - {hook: pre_tool_call, profile: work, payload: {tool_name: terminal, args: {command: push --force}}, expect: block}
  - {hook: pre_tool_call, profile: work, payload: {tool_name: mcp_mail, session_id: s, args: {}}, expect: ask}
  - {hook: pre_tool_call, profile: work, payload: {tool_name: terminal, args: {command: ls}}, expect: allow}
