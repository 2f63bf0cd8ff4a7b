#!/usr/bin/env bash
# Checks the GitHub workflows with actionlint.
source "$(dirname "$0")/lib.sh"

tool actionlint github.com/rhysd/actionlint/cmd/actionlint@v1.7.12 .github/workflows/*.yaml
