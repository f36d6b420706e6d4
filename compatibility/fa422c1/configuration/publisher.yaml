# The keys and words that exclude those of hookwire.yaml.
version: 1
unlisted_profiles: block
store:
  nats: {url: "nats://127.0.0.1:4222", consume: none, token_file: token.txt}
plugins:
  audit: {builtin: jsonl, delivery: durable}
profiles:
  work: {plugins: [audit]}
