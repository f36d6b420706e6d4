# Generates the stubs in internal/hookwirev1. Run `scripts/sdk-go generate`, which also points them at the private
# registries of internal/hookwirev1/registry.go.
version: v2
inputs:
  - directory: ../proto
    paths: [../proto/hookwire/v1/event.proto, ../proto/hookwire/v1/plugin.proto]
managed:
  enabled: true
  override: [{ file_option: go_package, value: hookwire.invalid/hookwire/internal/hookwirev1 }]
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: .
    opt: module=hookwire.invalid/hookwire
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: .
    opt: module=hookwire.invalid/hookwire
