version: 1
name: untrusted-content
description: Asks before the agent sends data out, once its session has read untrusted content.
install: hookwire sdk python
command: [python3, plugin.py]
hooks:
  pre_tool_call: veto
settings:
  type: object
  additionalProperties: false
  properties:
    reads: {description: Patterns for the tools whose results are untrusted., type: array, items: {type: string}}
    sends: {description: Patterns for the tools that can send data out., type: array, items: {type: string}}
    programs: {description: The words that make a shell command do both., type: array, items: {type: string}}
    block: {description: Whether to block in place of asking., type: boolean}
