#!/usr/bin/env bash
# Checks that every Go file is as gofmt would write it.
source "$(dirname "$0")/lib.sh"

unformatted=$(files '*.go' | xargs gofmt -s -l)
[[ -z $unformatted ]] || fail "Run gofmt -s -w on:" "$unformatted"
