# The JSON Schema of hookwire.yaml, without the names that `mod.rs` fills in: those of hooks and of builtins.
#
# The schema is for editors, and accepts whatever the loader accepts. `hookwire check` finds more mistakes. A test
# compares each map's keys and each choice here with those that the loader takes.
$schema: http://json-schema.org/draft-07/schema#
title: hookwire.yaml
type: object
required: [version]
additionalProperties: false
patternProperties: {"^x-": {description: "Ignored. Use such keys to hold YAML anchors."}}
properties:
  version: {description: The format of this file., enum: [1, "1"]}
  plugins:
    description: The definition of each plugin, by its name.
    type: [object, "null"]
    additionalProperties: {$ref: "#/definitions/plugin"}
  profiles:
    description: Each profile, by its name. Every profile gets the plugins of "*".
    type: [object, "null"]
    additionalProperties:
      keys:
        plugins:
          description: The profile's plugins in order, each as a name, or as a name with the keys to amend.
          items_or_one: {type: [string, number, boolean, object], additionalProperties: {$ref: "#/definitions/plugin"}}
  budgets:
    description: The longest time that a decision may take, by hook.
    by_hook: &time {type: string, examples: [500ms, 2s]}
  unlisted_profiles: {description: What happens to a profile that this file does not name., choices: [allow, block]}
  hooks:
    description: Additional hooks, by name.
    type: [object, "null"]
    additionalProperties:
      keys:
        veto: {description: What a guard may say besides allow., type: array, items: {enum: [block, ask]}}
        transform: {description: What a transform may do., enum: [object, text, context, null]}
        field: {description: The payload field that is judged or transformed., type: string}
        fail_closed: {description: Whether a failed guard blocks., type: boolean}
        tool: {description: Whether the events name a tool., type: boolean}
        by_name: {description: Whether a subscription to "*" leaves the hook out., type: boolean}
        metadata: {description: The fields that hold no content., type: array}
        content: {description: The other fields., type: array}
  hermes_home: {description: Hermes's root folder., <<: &text {type: [string, number, boolean]}}
  limits:
    description: The broker's limits.
    keys:
      unlisted_profiles:
        description: How many unlisted profiles are served at a time.
        <<: &count {type: [integer, string], minimum: 1}
      unresponsive: {description: How long a plugin may be silent before it is restarted., <<: *time}
      drain: {description: How long a plugin that is stopped has to finish its work., <<: *time}
      resident_plugins: {description: How many sidecars keep running while they are idle., <<: *count}
      idle: {description: How long a builtin or an unlisted profile may be idle., <<: *time}
  closing:
    description: When the broker closes what a host has left open.
    keys:
      after_error: {description: How long a turn may be silent after a final API error., <<: *time}
      idle_turn: {description: How long any other turn may be silent., <<: *time}
      idle_session: {description: How long a session may be silent., <<: *time}
      sessions: {description: How many open sessions the broker follows., <<: *count}
  redact:
    description: What counts as a secret besides the bundled patterns.
    keys:
      patterns: {description: Regular expressions., items_or_one: *text}
      keys: {description: The names of keys whose values are secret., items_or_one: *text}
  listen:
    description: Where the broker listens besides its private Unix sockets.
    keys:
      gateway:
        description: The service for gateways.
        keys: &with_tokens
          <<: &endpoint
            address: {description: A TCP address and port., type: string}
            tls:
              description: The broker's certificate.
              keys:
                cert: &cert {description: The file of the certificate., <<: *text}
                key: &key {description: The file of the certificate's key., <<: *text}
                client_ca: {description: The authority that must have signed each caller's certificate., <<: *text}
            group: {description: The group that may use the Unix socket., <<: *text}
            mode: {description: The permissions of the Unix socket., <<: *text}
          tokens:
            description: The tokens that callers may use on TCP.
            items_or_one:
              keys:
                token: &token {description: A shared secret., <<: *text}
                token_file: &token_file {description: The file that holds the token., <<: *text}
                profiles: {description: The profiles that the token is good for., items_or_one: *text}
      plugin: {description: The service for plugins., keys: *endpoint}
      admin: {description: The service for operators' commands., keys: *with_tokens}
      http: {description: The address for metrics and health checks., type: string}
  canaries:
    description: Sample events whose verdicts a reload must get right.
    items_or_one:
      keys:
        hook: {description: The event's hook., <<: *text}
        profile: {description: The event's profile., <<: *text}
        payload: {description: The event's fields., type: [object, "null"]}
        command: {description: Short for a call of the tool `terminal` with this command., <<: *text}
        expect: {description: The right verdict., choices: [allow, ask, block]}
  store:
    description: Where durable queues are kept.
    keys:
      nats:
        description: Keeps durable queues on NATS JetStream.
        keys:
          url: {description: The address of each server., items_or_one: *text}
          partitions: {description: The number of partitions over which sessions are spread., <<: *count}
          consume: {description: "The partitions that this broker consumes: all, none, or a share such as 1/2.", <<: *text}
          name: {description: The fleet's name., <<: *text}
          replicas: {description: How many servers keep each new stream., <<: *count}
          credentials_file: {description: The file with which the broker logs in., <<: *text}
          token: *token
          token_file: *token_file
          user: {description: The name with which the broker logs in., <<: *text}
          password: {description: That user's password., <<: *text}
          tls:
            description: Requires TLS.
            keys: &client_tls
              ca: {description: The authority that signs the server's certificate., <<: *text}
              cert: *cert
              key: *key
  history:
    description: Keeps events and decisions for `hookwire log`, `hookwire usage` and `hookwire ui`.
    type: [object, "null", boolean, string]
    keys:
      keep: {description: How long events are kept., <<: *time}
      bytes: {description: The size of the database., <<: &size {type: [integer, string], examples: [64MiB]}}
      capture: &capture {description: How much of an event's content is passed on., choices: [full, redacted, metadata]}
      originals: &originals
        description: Which rewritten values are also passed on as the host had sent them.
        choices: [none, arguments, all]
      prices: {description: Prices for your own models.}

definitions:
  plugin:
    keys:
      builtin: {description: The name of a bundled plugin., choices: builtins}
      command: {description: "A program that speaks the protocol, and its arguments.", items_or_one: *text}
      exec: {description: "A shell hook, and its arguments.", items_or_one: *text}
      hermes_plugin: {description: The folder or the name of a Hermes plugin., <<: *text}
      python: {description: The interpreter for a Hermes plugin., <<: *text}
      role: {description: A Hermes plugin's role on all its hooks., choices: [observe, decide]}
      ignore:
        description: What to leave out of a Hermes plugin.
        items_or_one: {choices: [tool_execution, llm_execution, own_calls]}
      address: {description: The address of a plugin that the broker dials., type: string}
      token: *token
      token_file: *token_file
      tls:
        description: How the broker and the plugin at `address` prove who they are.
        type: [object, "null", boolean, string]
        keys:
          <<: *client_tls
          server_name: {description: The name that the plugin's certificate must have., <<: *text}
      manifest: {description: "The plugin's hookwire-plugin.yaml, in whose folder the command runs.", <<: *text}
      source: {description: Where `hookwire add` got the plugin., <<: *text}
      wrapper: {description: "A command to put before the program, such as a sandbox.", items_or_one: *text}
      mode: &mode {description: Whether the plugin's answers count or are only recorded., choices: [enforce, shadow]}
      hooks:
        description: The plugin's subscription to each hook.
        by_hook: {$ref: "#/definitions/subscription"}
      provides:
        description: What the plugin may offer to its hosts.
        items_or_one: {choices: [tools, commands, skills]}
      callbacks:
        description: What the plugin may ask of its hosts.
        items_or_one: {choices: [dispatch_tool, llm, inject_message, score]}
      time_limit: {description: How long an invocation or a callback may take., <<: *time}
      config: {description: The plugin's own settings., type: [object, "null"]}
      env: {description: The plugin's environment variables., type: [object, "null"]}
      env_from:
        description: Variables from a .env file.
        keys:
          file: {description: The file., <<: *text}
          keys: {description: Patterns for the names of the variables., items_or_one: *text}
          format: {description: How the file is read., choices: [plain, dotenv]}
      inherit: {description: The variables to take from the broker and the profile's .env., items_or_one: *text}
      cwd: {description: Runs each call in the folder of the host that made it., choices: [event]}
      dialect: {description: The host whose rules a shell hook or a Hermes plugin follows., examples: [claude, hermes-0.22]}
      fields: &fields
        description: The payload fields that the plugin gets.
        items_or_one:
          type: [string, number, boolean, object]
          additionalProperties:
            keys:
              first: {description: How many of the list's first items are wanted., <<: *count}
              last: {description: How many of its last items are wanted., <<: *count}
      capture: *capture
      originals: *originals
      delivery: {description: Where observed events wait., choices: [memory, durable]}
      shared: {description: Whether one process serves all the plugin's profiles., <<: &flag {type: [boolean, string]}}
      overlap: {description: Whether a new process may start while the old one runs., <<: *flag}
      transport: {description: How the plugin reaches the broker., choices: [unix, tcp]}
      queue:
        description: The bounds of the queue of observed events.
        keys:
          events: {description: How many events may wait., <<: *count}
          bytes: {description: How large they may be together., <<: *size}
          age: {description: How long an event may wait in a durable queue., <<: *time}
      breaker:
        description: When the broker stops waiting for a plugin that fails.
        keys:
          failures: {description: How many failures in a row open the breaker., <<: *count}
          cooldown: {description: How long the breaker waits before a trial call., <<: *time}
  subscription:
    anyOf:
      - &roles {description: What the plugin may do., items_or_one: {choices: [transform, veto, track, observe]}}
      - keys:
          role: *roles
          mode: *mode
          tools: {description: Patterns for the names of the tools., items_or_one: *text}
          deadline: {description: How long the host waits for the plugin., <<: *time}
          on_failure: {description: What happens if the plugin fails., choices: [block, skip]}
          after_block: {description: Whether the plugin is called even once another has blocked., <<: *flag}
          fields: *fields
          capture: *capture
