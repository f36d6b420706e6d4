# A guard in each language, in one chain. README.md says how to build and run it.
version: 1
x-guard: &guard
  # A JVM loads classes during its first call. On a busy machine that can outlast the usual second.
  hooks: {pre_tool_call: {role: veto, deadline: 4s}}
plugins:
  go:
    <<: *guard
    command: [./minimal/go/guard]
  node:
    <<: *guard
    command: [node, minimal/node/plugin.mjs]
  python:
    <<: *guard
    command: [./minimal/python/.venv/bin/python, minimal/python/plugin.py]
  java:
    <<: *guard
    command: [java, -jar, minimal/java/target/guard.jar]
  server:
    <<: *guard
    address: ${HOOKWIRE_LISTEN}
    token: ${HOOKWIRE_TOKEN}
profiles:
  default:
    plugins: [go, node, python, java, server]
