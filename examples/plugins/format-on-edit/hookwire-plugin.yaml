version: 1
name: format-on-edit
description: Runs a formatter on each file that the agent has just written or patched.
install: hookwire sdk typescript && npm install --include=dev --ignore-scripts && npm run build
command: [node, dist/main.js]
hooks:
  # The host waits for a transform, so the agent's next step finds the file formatted. No result is changed.
  transform_tool_result: {role: transform, tools: [write_file, patch], deadline: 3s}
settings:
  type: object
  additionalProperties: false
  properties:
    formatters:
      description: The first entry that has a file's ending formats that file.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [endings, command]
        properties:
          endings:
            description: How the names of the files end, such as ".py".
            type: array
            minItems: 1
            items: {type: string, minLength: 1}
          command:
            description: The program and its arguments, after which the file's absolute path is added.
            type: array
            minItems: 1
            items: {type: string}
    project:
      description: The absolute path of the project's folder. The default is the folder in which the host runs.
      type: string
      pattern: ^/
