version: 1
name: model-router
description: Picks the model for each request, by its size, its images, or whether a subagent makes it.
install: hookwire sdk go && go build -o model-router .
command: [./model-router]
hooks:
  llm_request: {role: transform, fields: [request, provider, host_event]}
settings:
  type: object
  additionalProperties: false
  properties:
    rules:
      description: The first rule whose conditions all hold picks the model.
      type: array
      items:
        type: object
        additionalProperties: false
        required: [use]
        properties:
          use: {type: string, minLength: 1, description: The model that gets the request.}
          when:
            type: object
            additionalProperties: false
            properties:
              images: {type: boolean, description: Whether the conversation holds an image.}
              subagent: {type: boolean, description: Whether a subagent makes the request.}
              min_bytes: {type: integer, minimum: 0, description: The least size of the request as JSON.}
              max_bytes: {type: integer, minimum: 0, description: The greatest size of the request as JSON.}
              model: {type: string, minLength: 1, description: The model that the request names.}
              provider: {type: string, minLength: 1, description: The provider that gets the request.}
