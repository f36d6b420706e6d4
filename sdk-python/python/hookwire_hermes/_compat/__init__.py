"""Everything that the bridge knows about Hermes's internals, which vary by version.

No other part of the bridge imports Hermes. Each difference between versions is detected
by looking for the feature itself, and never by reading a version number.

- `profiles`: which profile a thread is working for.
- `approvals`: whether Hermes would really ask a human.
- `recovery`: how often Hermes retries a failed model request.
- `tool_calls`: how Hermes prepares and runs a tool call.
- `folders`: in which folder a tool call would run.
- `dispatcher`: how Hermes calls hook callbacks, and our patches to that.
- `registries`: how tools, commands and skills are registered.
- `by_profile`: keeps those apart by profile where Hermes does not.
- `callbacks`: how Hermes runs a tool, asks a model or adds a message for a plugin.
- `threads`: how a thread works for a session, and is interrupted.
- `requests`: how a request's `traceparent` reaches its turn.
- `internals`: the lookup that all the others use.
"""
