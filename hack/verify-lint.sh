#!/usr/bin/env bash
# Runs golangci-lint, which includes go vet, on every module and with every build tag.
source "$(dirname "$0")/lib.sh"

failed=0
lint() { # MODULE ARGUMENT...
  (cd "$1" && tool golangci-lint github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2 \
    run --config="$root/.golangci.yaml" "${@:2}") || failed=1
}

lint . --build-tags=matrix ./...
lint test --build-tags=matrix,e2e,chart ./...
# These have files that the tags above exclude.
lint test ./controlplane
lint test --build-tags=current,garden_next ./controlplane ./cmd/garden-apiserver
lint test --build-tags=garden_third ./cmd/garden-apiserver

# custom-metrics-apiserver requires newer versions of a few modules that nearly everything imports. A copy of it
# without requirements lets the adapter use ours, so that nothing is compiled a second time.
adapter=$scratch/adapter
library=sigs.k8s.io/custom-metrics-apiserver
cp -R examples/custom-metrics-adapter "$adapter"
go -C examples/custom-metrics-adapter mod download $library
cp -R "$(go -C examples/custom-metrics-adapter list -m -f '{{.Dir}}' $library)" "$scratch/library"
chmod -R u+w "$scratch/library"
grep -E '^(module|go) ' "$scratch/library/go.mod" >"$scratch/bare.mod"
mv "$scratch/bare.mod" "$scratch/library/go.mod"
cat go.sum >>"$adapter/go.sum"
go -C "$adapter" mod edit -replace="github.com/skewsafe/skewsafe=$root" -replace="$library=$scratch/library"
requirements go.mod | awk '{ print "-require=" $1 "@" $2 }' | xargs go -C "$adapter" mod edit
lint "$adapter" ./...
exit $failed
