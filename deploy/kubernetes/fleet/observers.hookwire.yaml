version: 1
plugins:
  audit:
    builtin: jsonl
    delivery: durable
    config: {keep: 10}
profiles:
  "*": {plugins: [audit]}
  default: {plugins: []}
listen:
  http: 0.0.0.0:9464
store:
  nats:
    url: nats://nats:4222
    user: hookwire
    password: "${NATS_PASSWORD}"
    partitions: 8
    consume: "${POD_INDEX}/2"  # Keep the 2 equal to the StatefulSet's replicas.
