version: 1

# Keeps events and decisions for `hookwire log`, `hookwire usage` and `hookwire ui`, with secrets masked.
history: {keep: 30days, bytes: 1GiB, capture: redacted}

plugins:
  # Writes each event to data/audit/PROFILE/events.jsonl, beside this file, with secrets masked.
  # Each profile keeps its newest 500 MiB or so.
  audit:
    builtin: jsonl
    capture: redacted
    config: {rotate_at: 100MiB, keep: 4}

  # A guard. If it hangs or crashes, the call is blocked too.
  rules:
    builtin: policy
    config:
      # `hookwire policy show` prints these rules. To switch one off, add `except: [NAME]`.
      presets: [git, filesystem, secrets, self]

profiles:
  # Every profile gets these, ahead of its own.
  "*":
    plugins: [audit, rules]
