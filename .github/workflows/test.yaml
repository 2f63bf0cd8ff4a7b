name: test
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
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        fetch-depth: 0 # make test-released builds the last release from its commit
    - uses: ./.github/actions/setup
      with:
        hosts: test
    - run: make test test-race test-current test-released
  chart:
    runs-on: ubuntu-latest # which has helm
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: ./.github/actions/setup
      with:
        hosts: chart
    - name: Install promtool
      run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus
    - run: make test-chart
