#!/usr/bin/env bash
# Records the stored API types in pkg/apiserver/schema-history.txt, under the binary's release.
set -euo pipefail
cd "$(dirname "$0")/.."

UPDATE_SCHEMA_HISTORY=1 go test -vet=off -count=1 -run '^TestSchemaHistory$' ./pkg/apiserver
