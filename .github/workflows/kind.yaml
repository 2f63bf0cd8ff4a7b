name: kind
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        fetch-depth: 0 # the upgrade test builds the last release from its commit
    - uses: ./.github/actions/setup
    - run: make kind-e2e
    - if: failure()
      uses: actions/upload-artifact@v7
      with:
        name: kind-logs
        path: _output/kind/logs
