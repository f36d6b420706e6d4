# Generates hookwirev1/, the Go stubs. `scripts/generate` runs this.
version: v2
clean: true
inputs:
  - directory: ../proto
    paths: [../proto/hookwire/v1/event.proto, ../proto/hookwire/v1/plugin.proto]
managed:
  enabled: true
  override: [{ file_option: go_package, value: hookwire/examples/hookwirev1 }]
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: hookwirev1
    opt: module=hookwire/examples/hookwirev1
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: hookwirev1
    opt: module=hookwire/examples/hookwirev1
