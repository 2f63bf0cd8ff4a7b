name: skewcheck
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
  skewcheck:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: ./.github/actions/setup
      with:
        hosts: skewcheck
    - run: go build -o _output/bin/ ./cmd/skewsafe-apiserver
    - id: skewcheck
      uses: ./.github/actions/skewcheck
      with:
        program: _output/bin/skewsafe-apiserver
        hosts: 1.22-1.38
        manifests: artifacts/base
        objects: artifacts/examples
    - if: failure()
      uses: actions/upload-artifact@v7
      with:
        name: skewcheck-logs
        path: ${{ steps.skewcheck.outputs.logs }}
