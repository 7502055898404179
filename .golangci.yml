version: "2"

run:
  relative-path-mode: gomod
  build-tags: [bench, soak, compat, hosts]

formatters:
  enable: [gofmt, golines]
  settings:
    golines:
      max-len: 120
      tab-len: 2
      reformat-tags: false

linters:
  # The standard set is errcheck, govet, ineffassign, staticcheck and unused.
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, unconvert, unparam]
  settings:
    misspell:
      ignore-rules: [exportfs]
    # Imports run downward only, and roles meet only in internal/wire. Each rule lists all of
    # Ferry that its folder may import; docs/architecture.md shows the floors.
    depguard:
      rules:
        # Floor 0
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          list-mode: lax
          deny: &ours [{ pkg: github.com/ferry/ferry/, desc: imports run downward only }]
          allow:
            - github.com/ferry/ferry/internal
        # Floor 1
        rpc:
          files: ["${base-path}/rpc/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        db:
          files: ["${base-path}/db/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/internal
        # Floor 2
        virt:
          files: ["${base-path}/virt/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/virt
            - github.com/ferry/ferry/internal
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/client
            - github.com/ferry/ferry/internal
        catalog:
          files: ["${base-path}/catalog/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/catalog
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/internal
        # Floor 3. An agent has no database.
        compute:
          files: ["${base-path}/compute/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/compute
            - github.com/ferry/ferry/virt
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        # Nor has a minion, or a broker.
        minion:
          files: ["${base-path}/fleet/minion/**", "${base-path}/fleet/protocol/**", "${base-path}/fleet/target/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/fleet/protocol
            - github.com/ferry/ferry/internal
        # The API and the conductors share fleet/store with the masters, as all three share the database.
        master:
          files: ["${base-path}/fleet/master/**", "${base-path}/fleet/store/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/fleet/store
            - github.com/ferry/ferry/fleet/protocol
            - github.com/ferry/ferry/fleet/target
            - github.com/ferry/ferry/catalog
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        scheduler:
          files: ["${base-path}/scheduler/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/scheduler
            - github.com/ferry/ferry/catalog
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        conductor:
          files: ["${base-path}/conductor/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/conductor
            - github.com/ferry/ferry/fleet/protocol
            - github.com/ferry/ferry/fleet/store
            - github.com/ferry/ferry/fleet/target
            - github.com/ferry/ferry/catalog
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        api:
          files: ["${base-path}/api/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/api
            - github.com/ferry/ferry/dashboard
            - github.com/ferry/ferry/fleet/store
            - github.com/ferry/ferry/fleet/target
            - github.com/ferry/ferry/catalog
            - github.com/ferry/ferry/client
            - github.com/ferry/ferry/db
            - github.com/ferry/ferry/rpc
            - github.com/ferry/ferry/internal
        # The API mounts the dashboard, which knows it only as a client does.
        dashboard:
          files: ["${base-path}/dashboard/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/client
            - github.com/ferry/ferry/internal
        # Floor 4. The operator's commands reach the cloud only through its API.
        operator:
          files: ["${base-path}/cli/operator/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/cli/operator
            - github.com/ferry/ferry/client
            - github.com/ferry/ferry/internal
        # Floor 5
        cmd:
          files: ["${base-path}/cmd/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/ferry/ferry/cli$
