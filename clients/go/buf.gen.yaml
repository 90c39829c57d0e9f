version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: fourfold/gen;pb
inputs:
  - directory: ../../proto
    paths: [../../proto/fourfold/v1]
plugins:
  - local: [go, -C, tools, tool, protoc-gen-go]
    out: .
    opt: module=fourfold
  - local: [go, -C, tools, tool, protoc-gen-go-grpc]
    out: .
    opt: module=fourfold
