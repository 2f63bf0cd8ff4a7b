name: Set up
description: Installs Go. For jobs that run hosts, it restores the hosts of earlier runs.
inputs:
  hosts:
    description: A name for the set of hosts that the job needs. Empty if it needs none.
    default: ""
runs:
  using: composite
  steps:
  - uses: actions/setup-go@v6
    with:
      go-version-file: go.mod
      cache-dependency-path: "**/go.sum"
  - if: inputs.hosts != ''
    uses: actions/cache@v5
    with:
      path: ~/.cache/skewsafe/kubernetes
      key: hosts-${{ inputs.hosts }}-${{ runner.arch }}-${{ hashFiles('internal/tools/harness/releases.go') }}
