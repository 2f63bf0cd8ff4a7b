#!/usr/bin/env bash
# Checks that make update would change nothing. It runs on a copy, so the checkout stays as it is.
source "$(dirname "$0")/lib.sh"

mkdir "$scratch/copy"
files | tar -cf - -T - | tar -xf - -C "$scratch/copy"
cd "$scratch/copy"
git init --quiet
git add --all
make --silent update >/dev/null
git add --intent-to-add --all
git --no-pager diff --stat --exit-code || fail "These files are out of date. Run: make update"
