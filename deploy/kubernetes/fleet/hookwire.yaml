version: 1
plugins:
  rules:
    builtin: policy
    config:
      rules: [{when: 'tool == "terminal" && args.command.contains("push --force")', block: No forced pushes.}]
  guard:
    address: https://guard:7450
    tls: {ca: secrets/guard.crt}
    token_file: secrets/guard-token
    hooks: {pre_tool_call: veto}
  audit:
    builtin: jsonl
    delivery: durable
    capture: metadata
    config: {keep: 10}
profiles:
  "*": {plugins: [rules, guard, audit]}
  default: {plugins: []}  # Listed, so that its plugins start, and are in the metrics, before its first event.
listen:
  # The pod's loopback. With no volume in common, the agent's tools cannot reach admin.sock, the audit log or secrets/.
  gateway:
    address: 127.0.0.1:7440
    tokens: [{token_file: secrets/gateway-token, profiles: ["*"]}]
  # Probes and Prometheus come to the pod's own address.
  http: 0.0.0.0:9464
store:
  nats:
    url: nats://nats:4222
    user: hookwire
    password: "${NATS_PASSWORD}"
    partitions: 8
    consume: none
