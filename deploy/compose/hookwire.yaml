version: 1
plugins:
  rules:
    builtin: policy
    config:
      rules: [{when: 'tool == "terminal" && args.command.contains("push --force")', block: No forced pushes.}]
  guard:
    address: guard:7450
    tls: false  # Its network holds only the guard and the broker, and never leaves this host.
    token: ${GUARD_TOKEN}
    hooks: {pre_tool_call: veto}
  tracer:
    builtin: tracer
    delivery: durable
    config:
      otlp: {endpoint: "http://jaeger:4318"}
profiles:
  "*": {plugins: [rules, guard, tracer]}
  default: {plugins: []}  # Listed, so that its plugins start, and are in the metrics, before its first event.
listen:
  # Open to Hermes's user, and to whoever else is given the volume. The other two sockets stay private.
  gateway: {mode: 666}
  http: 0.0.0.0:9464
