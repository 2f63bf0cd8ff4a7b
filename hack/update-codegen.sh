#!/usr/bin/env bash
# Generates deep copies, defaults, conversions, OpenAPI and the clients from pkg/apis.
set -euo pipefail
cd "$(dirname "$0")/.."

module=github.com/skewsafe/skewsafe
out=pkg/generated
internal=$module/pkg/apis/skewsafe
versions=("$internal/v1beta1" "$internal/v1")

generate() {
  local program
  program=$(go -C hack/tools tool -n "$1")
  shift
  "$program" --go-header-file /dev/null "$@"
}

find pkg/apis -name 'zz_generated.*.go' -delete
rm -rf "$out"

generate deepcopy-gen --output-file zz_generated.deepcopy.go "$internal" "${versions[@]}"
generate defaulter-gen --output-file zz_generated.defaults.go "${versions[@]}"
generate conversion-gen --output-file zz_generated.conversion.go "${versions[@]}"

# Every package whose types ours embed.
upstream=(k8s.io/apimachinery/pkg/{apis/meta/v1,runtime,version,api/resource,util/intstr} k8s.io/api/{autoscaling,core}/v1)
generate openapi-gen --output-dir "$out/openapi" --output-pkg "$module/$out/openapi" --output-file zz_generated.openapi.go \
  --output-model-name-file zz_generated.model_name.go --report-filename /dev/null \
  "${upstream[@]/#/--readonly-pkg=}" "${upstream[@]}" "${versions[@]}"

generate applyconfiguration-gen --output-dir "$out/applyconfiguration" --output-pkg "$module/$out/applyconfiguration" "${versions[@]}"
generate client-gen --output-dir "$out/clientset" --output-pkg "$module/$out/clientset" --clientset-name versioned \
  --apply-configuration-package "$module/$out/applyconfiguration" --input-base "$module/pkg/apis" --input skewsafe/v1beta1,skewsafe/v1
generate lister-gen --output-dir "$out/listers" --output-pkg "$module/$out/listers" "${versions[@]}"
generate informer-gen --output-dir "$out/informers" --output-pkg "$module/$out/informers" \
  --versioned-clientset-package "$module/$out/clientset/versioned" --listers-package "$module/$out/listers" "${versions[@]}"
