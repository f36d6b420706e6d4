version: 1
name: my-plugin
description: Blocks forced pushes.
# For other packages, add `&& python3 -m venv .venv && .venv/bin/pip install …`, and run .venv/bin/python.
install: hookwire sdk python
command: [python3, plugin.py]
hooks:
  pre_tool_call: {role: veto, tools: [terminal]}
settings: {type: object, additionalProperties: false, properties: {}}
