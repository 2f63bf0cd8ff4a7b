#!/usr/bin/env bash
# Installs the server into a kind cluster named skewsafe. Needs Docker and Go, and for e2e Helm and git history.
#
#   hack/kind.sh up     creates the cluster if need be, and installs the default overlay
#   hack/kind.sh e2e    creates the cluster, runs test/e2e with any further arguments, and deletes the cluster
#
# KIND_NODE_IMAGE chooses the Kubernetes version. The default is the release before the newest.
# RELEASED_IMAGE names a local image of the last release, which saves e2e building it.
# ETCD_IMAGE names a local copy of etcd's own image. By default e2e builds a stand-in.
set -euo pipefail
cd "$(dirname "$0")/.."

cluster=skewsafe
node_image=${KIND_NODE_IMAGE:-kindest/node:v1.37.0@sha256:a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5}
export SERVER_IMAGE=skewsafe-apiserver:dev # as in the manifests
export PATH=$PATH:$PWD/_output/kind

die() { echo "$*" >&2 && exit 1; }
exists() { [[ -n $(kind get nodes --name $cluster 2>/dev/null) ]]; }
k() { kubectl --context kind-$cluster "$@"; }

prepare() {
  docker info &>/dev/null || die "kind needs a running Docker engine, and 'docker info' fails. 'make demo' needs none."
  mkdir -p _output/kind
  command -v kind >/dev/null || GOBIN=$PWD/_output/kind go install sigs.k8s.io/kind@v0.33.0
}

# start_cluster creates the cluster if need be, and loads this build's image into it.
start_cluster() {
  hack/images.sh
  if exists; then
    kind export kubeconfig --name $cluster
  else
    kind create cluster --name $cluster --image "$node_image" --wait 5m
  fi
  kind load docker-image --name $cluster $SERVER_IMAGE
  if [[ $(command -v kubectl || true) == @(""|"$PWD"/_output/kind/*) ]]; then
    [[ $(uname) == Linux ]] || die "kubectl is not on PATH: install it"
    docker exec $cluster-control-plane sh -c 'cat "$(command -v kubectl)"' >_output/kind/kubectl
    chmod +x _output/kind/kubectl
  fi
}

install_overlay() {
  local namespace
  namespace=$(k kustomize artifacts/overlays/default | awk '/^  name:/ && !seen++ { print $2 }') # the Namespace comes first
  # The tag stays the same, so only a restart brings a running server onto the new image.
  [[ -z $(k -n "$namespace" get deployment apiserver --ignore-not-found) ]] || k -n "$namespace" rollout restart deployment apiserver
  k apply -k artifacts/overlays/default
  k -n "$namespace" rollout status deployment apiserver --timeout=5m
  k wait --for=condition=Available --timeout=5m apiservice/{v1beta1,v1}.skewsafe.example.com
}

# released_image builds the last release's image with that release's own script, and loads it into the cluster.
released_image() {
  if [[ -z ${RELEASED_IMAGE:-} ]]; then
    export RELEASED_IMAGE=skewsafe-apiserver:released
    SERVER_IMAGE=$RELEASED_IMAGE bash -c '
      source hack/lib.sh
      released_source "$scratch/released"
      "$scratch/released/hack/images.sh"'
  fi
  kind load docker-image --name $cluster "$RELEASED_IMAGE"
}

# etcd_image builds the stand-in for etcd's image, and loads it into the cluster.
etcd_image() {
  if [[ -z ${ETCD_IMAGE:-} ]]; then
    export ETCD_IMAGE=etcd:stand-in
    local context=$PWD/_output/etcd-image
    CGO_ENABLED=0 GOOS=linux go -C test build -gcflags=all=-dwarf=false -ldflags='-s -w' -o "$context/" \
      ./cmd/etcd go.etcd.io/etcd/etcdctl/v3 go.etcd.io/etcd/etcdutl/v3
    chmod 755 "$context"/*
    docker build -q -f test/e2e/etcd.Dockerfile -t "$ETCD_IMAGE" "$context" >/dev/null
  fi
  kind load docker-image --name $cluster "$ETCD_IMAGE"
}

finish_e2e() {
  if [[ $? != 0 ]] && exists; then
    rm -rf _output/kind/logs
    kind export logs --name $cluster _output/kind/logs || true
  fi
  kind delete cluster --name $cluster
  rm -f "$KUBECONFIG"
}

case ${1:-} in
  up)
    prepare
    start_cluster
    install_overlay
    echo "Ready. Try: $(command -v kubectl) --context kind-$cluster apply -f artifacts/examples/"
    echo "To remove it: $(command -v kind) delete cluster --name $cluster"
    ;;
  e2e)
    command -v helm >/dev/null || die "helm is not on PATH: install Helm 3 or 4"
    prepare
    ! exists || die "a kind cluster named $cluster exists, and this would delete it. If it can go: kind delete cluster --name $cluster"
    export KUBECONFIG=$PWD/_output/kind/kubeconfig
    trap finish_e2e EXIT
    start_cluster
    released_image
    etcd_image
    go -C test test -tags=e2e -count=1 -timeout=1h -v ./e2e "${@:2}"
    ;;
  *) sed -n '2,9s/^# \{0,1\}//p' hack/kind.sh >&2 && exit 2 ;;
esac
