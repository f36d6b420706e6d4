version: 1
name: my-plugin
description: Blocks forced pushes.
install: hookwire sdk typescript && npm install --include=dev --ignore-scripts && npm run build
command: [node, dist/main.js]
hooks:
  pre_tool_call: {role: veto, tools: [terminal]}
settings: {type: object, additionalProperties: false, properties: {}}
