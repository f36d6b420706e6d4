version: 1
name: my-plugin
description: Blocks forced pushes.
install: hookwire sdk rust && cargo build --release
command: [./target/release/my-plugin]
hooks:
  pre_tool_call: {role: veto, tools: [terminal]}
settings: {type: object, additionalProperties: false, properties: {}}
