#!/usr/bin/env bash
# Builds the demo. With empty caches that takes minutes, so it shows progress.
set -euo pipefail
cd "$(dirname "$0")/.."

echo "Building the demo"
go -C test build -v -buildvcs=false -ldflags=-w -o ../_output/bin/demo ./cmd/demo 2>&1 | {
  packages=0
  while IFS= read -r line; do
    if [[ $line == *[:\ ]* ]]; then
      echo "  $line" # a download or an error
    elif ((++packages % 50 == 0)); then
      echo "  $packages packages compiled, ${SECONDS}s so far"
    fi
  done
}
