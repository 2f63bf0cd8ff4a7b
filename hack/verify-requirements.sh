#!/usr/bin/env bash
# Checks that go.mod raises a module above the version that k8s.io/apiserver requires only for a stated security or
# data-loss fix, and that it has each such fix. Adopters inherit every raise.
source "$(dirname "$0")/lib.sh"

fixes=(
  # Defragmentation syncs the directory after it renames the database. Otherwise a power loss can restore the old file.
  go.etcd.io/etcd/server/v3@v3.7.5
  # CVE-2026-84304, CVE-2026-84445, and a leak of the context of each stream that the server rejects.
  google.golang.org/grpc@v1.84.1
)

apiserver=$(go list -m -f '{{.Path}}@{{.Version}}' k8s.io/apiserver)
go mod download k8s.io/apiserver
upstream=$(go list -m -f '{{.GoMod}}' k8s.io/apiserver)

# The expected versions are those that Go selects for a module which requires only k8s.io/apiserver, that module's
# requirements and the fixes.
mkdir "$scratch/expected"
go -C "$scratch/expected" mod init expected 2>/dev/null
{
  requirements "$upstream" | tr ' ' @
  printf '%s\n' "$apiserver" "${fixes[@]}"
} | sed 's/^/-require=/' | xargs go -C "$scratch/expected" mod edit
go -C "$scratch/expected" list -mod=mod -m all >/dev/null
expected=$(requirements "$scratch/expected/go.mod")

different=$(LC_ALL=C join <(requirements go.mod) <(echo "$expected") | awk '$2 != $3 { print $1, $2, "to", $3 }')
[[ -z $different ]] || fail "go.mod differs from what k8s.io/apiserver and the fixes in $0 require. Change:" "$different"
