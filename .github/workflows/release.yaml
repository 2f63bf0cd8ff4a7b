name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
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
  release:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: write # to create the release
    env:
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
        fetch-depth: 0 # the release notes list the commits since the last tag
    - uses: actions/setup-go@v6
      with:
        go-version: 1.26.x
        check-latest: true # go.mod names the oldest Go that works, and a release needs the latest security fixes
        cache: false # a release is built from source alone
    - name: Log in to the image registry
      env:
        REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      run: |
        : "${IMAGE_REPOSITORY:?set this repository variable, as CONTRIBUTING.md describes}"
        docker login "${IMAGE_REPOSITORY%%/*}" --username="$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
    - uses: goreleaser/goreleaser-action@v7
      with:
        version: v2.11.2
        args: release --clean --timeout=80m
      env:
        GITHUB_TOKEN: ${{ github.token }}
