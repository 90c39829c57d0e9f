version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
breaking:
  use:
    - FILE
  # Only the numbers of these are fixed. The stored formats and the upgrade test hold them to that.
  ignore:
    - proto/fourfold/internal
