# The last word that `consume` may choose from.
version: 1
store:
  nats: {url: "nats://127.0.0.1:4222", consume: all}
plugins:
  audit: {builtin: jsonl, delivery: durable}
profiles:
  work: {plugins: [audit]}
