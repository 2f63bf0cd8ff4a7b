#!/usr/bin/env bash
# Checks that every module is tidy, and that the root module can be installed and imported.
source "$(dirname "$0")/lib.sh"

for module in $(modules); do
  go -C "$module" mod tidy -diff || fail "Run: go -C $module mod tidy"
done
! grep -n '^replace' go.mod || fail "go install refuses a module with a replace directive: remove it from go.mod."
