SHELL := bash
.DEFAULT_GOAL := help

KUBE_VERSION ?= 1.28
DEMO_FLAGS ?=
BENCH_FLAGS ?=

# With empty caches, most of the time goes into compiling, which is about a quarter faster with fewer garbage collections.
export GOGC ?= 400
# kustomize imports the plugin package, which makes every program that uses kustomize or cli-runtime slow to link.
export GOFLAGS := $(shell go env GOFLAGS) -tags=kustomize_disable_go_plugin_support

# go test would vet every dependency again, which takes minutes on a new machine. "make verify" runs go vet.
test_flags := -vet=off
# Tests that use a host are never cached, since the cache does not see the programs that they run. They mostly wait,
# and on a new machine they may have to compile a host first.
host_test := go -C test test $(test_flags) -count=1 -p=4 -parallel=6 -timeout=3h
# Packages start in this order. A slow one that started last would wait alone.
slowest_first := ./storage ./install ./...

.PHONY: demo test test-unit hosts test-race test-current test-chart test-released test-matrix test-next verify update bench release-snapshot kind-up kind-e2e help

demo: ## Show version skew and its fix on a real Kubernetes (KUBE_VERSION=1.28; DEMO_FLAGS=--exit to end after the tour)
	@hack/build-demo.sh
	@exec _output/bin/demo --kube-version=$(KUBE_VERSION) $(DEMO_FLAGS)

test: ## Run the unit tests, then the tests on real hosts
	go -C test build -o ../_output/bin/ ./cmd/fetch-hosts
	@$(MAKE) --no-print-directory --jobs=2 test-unit hosts
	$(host_test) $(slowest_first)

test-unit: ## Run only the unit tests
	go test $(test_flags) -timeout=30m ./...

# Downloads and unit tests mostly wait, so "make test" runs them side by side.
hosts:
	_output/bin/fetch-hosts 1.29 1.34 1.28

test-race: ## Run the unit tests of the server and the libraries with the race detector (needs a C compiler)
	go test $(test_flags) -race -timeout=30m ./pkg/... ./internal/server/...

test-current: ## Run the tests that need the current Kubernetes
	go -C test run ./cmd/fetch-hosts 1.37
	$(host_test) -tags=current ./integration ./matrix
	$(host_test) -tags=current -run=Current ./install

test-chart: ## Test the Helm chart and the alert rules (needs helm and promtool on PATH)
	@command -v helm >/dev/null || { echo "helm is not on PATH: install Helm 3 or 4" >&2; exit 1; }
	@command -v promtool >/dev/null || { echo "promtool is not on PATH: it comes with Prometheus" >&2; exit 1; }
	$(host_test) -tags=chart ./chart ./monitoring

test-released: ## Run the last release's server and programs with this checkout (needs git history)
	$(host_test) -tags=released -run=Released ./released ./storage

test-matrix: ## Run the tests on every host, with the slow ones (needs git history)
	go test $(test_flags) -race -timeout=30m ./cmd/... ./examples/... ./internal/tools/...
	go test $(test_flags) -tags=matrix -timeout=30m ./internal/tools/contract
	go -C test run ./cmd/fetch-hosts
	$(host_test) -tags=matrix ./...

test-next: ## Test the libraries on the previous and the next release of k8s.io
	hack/test-next.sh

verify: ## Check format, lint, modules and generated files
	@failed=0; for script in hack/verify-*.sh; do echo "$$script"; "$$script" || failed=1; done; exit $$failed

update: ## Write every generated file again
	@for script in hack/update-*.sh; do echo "$$script"; "$$script" || exit; done

# The servers are measured with Go's default GOGC, which is what users run.
bench: GOGC = 100
bench: ## Measure against the baselines (BENCH_FLAGS=--help for the choices)
	go -C test run ./bench $(BENCH_FLAGS)

release-snapshot: ## Build the release's archives for this platform into _output/dist, without the image (needs goreleaser)
	sed "s/^  targets: .*/  targets: [$$(go env GOOS)_$$(go env GOARCH)]/" .goreleaser.yaml | \
		goreleaser release --config=- --snapshot --clean --skip=docker

kind-up: ## Create the kind cluster "skewsafe" and install the default overlay
	hack/kind.sh up

kind-e2e: ## Create a kind cluster, run test/e2e on it and delete it
	hack/kind.sh e2e

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
