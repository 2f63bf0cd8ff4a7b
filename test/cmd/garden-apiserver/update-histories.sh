#!/usr/bin/env bash
# Generates the schema history of each release from nothing. Run it after a change of the types or of k8s.io/api.
set -euo pipefail
cd "$(dirname "$0")"
export UPDATE_SCHEMA_HISTORY=1

: >history-1.0.txt
go test -count=1 .
cp history-1.0.txt history-1.1.txt
go test -count=1 -tags=garden_next .
cp history-1.1.txt history-1.2.txt
go test -count=1 -tags=garden_third .
