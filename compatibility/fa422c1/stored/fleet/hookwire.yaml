version: 1
limits: {drain: 200ms}
store:
  nats: {url: "${NATS_URL}", partitions: 4, consume: all}
plugins:
  audit: {builtin: jsonl, delivery: durable, queue: {bytes: 16MiB}}
profiles:
  work: {plugins: [audit]}
