# Generates src/generated/hookwire/, the protobuf stubs. Run `scripts/sdk-typescript generate`.
version: v2
inputs:
  - directory: ../proto
    paths: [../proto/hookwire/v1/event.proto, ../proto/hookwire/v1/plugin.proto]
plugins:
  - local: protoc-gen-es
    out: src/generated
    opt: [target=ts, import_extension=js]
