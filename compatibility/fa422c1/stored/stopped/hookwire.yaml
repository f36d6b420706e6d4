version: 1
plugins:
  audit: {builtin: jsonl, delivery: durable}
  recent: {builtin: jsonl}
profiles:
  work: {plugins: [audit, recent]}
  home: {plugins: [audit]}
