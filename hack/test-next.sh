#!/usr/bin/env bash
# Tests the libraries on older and newer releases of k8s.io, with scratch copies of go.mod.
# Usage: hack/test-next.sh [fallback|oldest|previous|next] [flags of go test]
source "$(dirname "$0")/lib.sh"

modules=(k8s.io/{api,apimachinery,apiserver,client-go,component-base,kms,streaming})
libraries=(./pkg/{clientcompat,negotiate,storageversion}/...)
next_version=${K8S_NEXT:-v0.38.0}
next_toolchain=${GO_NEXT:-go1.27.3}

use_scratch_module() {
  cp go.mod "$scratch/$1.mod"
  cp go.sum "$scratch/$1.sum"
  export GOFLAGS="${GOFLAGS:-} -modfile=$scratch/$1.mod -mod=mod"
}

announce() {
  echo "Testing with $(go list -m k8s.io/apiserver) and $(go env GOVERSION). The first run compiles for several minutes."
}

# test_pinned pins k8s.io with replace directives, as docs/adopting.md tells a server on an older release to do.
test_pinned() (
  version=$1
  shift
  use_scratch_module "$version"
  for module in "${modules[@]}"; do
    # k8s.io/streaming begins at v0.36.
    [[ $module == k8s.io/streaming && $version == v0.35.* ]] || go mod edit -replace "$module=$module@$version"
  done
  announce
  go test -vet=off "$@"
)

oldest() { test_pinned "${K8S_OLDEST:-v0.35.4}" "$@" ./pkg/clientcompat/...; }

previous() { test_pinned "${K8S_PREVIOUS:-v0.36.3}" "$@" "${libraries[@]}"; }

next() (
  export GOTOOLCHAIN=$next_toolchain
  use_scratch_module next
  go get "${modules[@]/%/@$next_version}"
  announce
  go test -vet=off -tags=k8s_v0_38 "$@" "${libraries[@]}"
)

# compile_fallback compiles the file that adapters copy, in an empty module with the given version of k8s.io.
compile_fallback() (
  version=$1
  mkdir "$scratch/fallback-$version"
  cd "$scratch/fallback-$version"
  sed 's/^package main$/package fallback/' "$root/examples/flowcontrol-fallback/fallback.go" >fallback.go
  go mod init example.com/fallback
  go get "k8s.io/apimachinery@$version"
  go build -mod=mod .
  echo "fallback.go compiles with $(go list -m k8s.io/apimachinery) and $(go env GOVERSION)."
)

fallback() {
  compile_fallback v0.30.0
  GOTOOLCHAIN=$next_toolchain compile_fallback "$next_version"
}

case ${1:-} in
fallback | oldest | previous | next) "$@" ;;
*)
  fallback
  oldest "$@"
  previous "$@"
  next "$@"
  ;;
esac
