name: matrix
on:
  schedule:
  - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  matrix:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        fetch-depth: 0 # some tests build earlier releases from their commits
    - uses: ./.github/actions/setup
      with:
        hosts: matrix
    - run: make test-matrix
