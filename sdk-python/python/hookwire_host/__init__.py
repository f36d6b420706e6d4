"""Runs one unmodified Hermes plugin as a sidecar.

The broker launches this program for each `hermes_plugin:` in its configuration, once
for each profile. The program plays Hermes's part towards the plugin, and is an ordinary
hookwire plugin towards the broker. It has no public Python API.

At startup:

- `_cli` reads the command line, and is the best place to start reading.
- `_loading` finds and imports the plugin, and calls its `register(ctx)`.
- `_context` is that `ctx`, which collects the plugin's callbacks.
- `_provider` is the part of `ctx` for tools, commands and skills. `_subcommands` runs a
  command-line subcommand, and `_llm` is `ctx.llm`.
- `_inspection` tells `import` what the plugin will ask of Hermes.

For each event:

- `_runner` calls the callbacks that are registered for the hook.
- `_surroundings` gives them the working directory and variables of the event's source.
- `_arguments` rebuilds the arguments that Hermes would have passed.
- `_directives` turns what the callbacks return into one answer for the broker.

The package usually runs in Hermes's own interpreter, where hookwire installs nothing,
so it may have no third-party dependencies.
"""
