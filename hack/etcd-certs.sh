#!/usr/bin/env bash
# Creates the two Secrets for the etcd of the ha overlay or the chart, in the cluster that kubectl points at.
#
#   hack/etcd-certs.sh [NAMESPACE [NAME]]
#
# NAMESPACE defaults to skewsafe. NAME is etcd's StatefulSet: etcd by default, and skewsafe-etcd in the chart.
#
# The certificates last ten years and the CA's key is discarded. Existing Secrets are never replaced.
set -euo pipefail
namespace=${1:-skewsafe}
etcd=${2:-etcd}

existing=$(kubectl -n "$namespace" get secret "$etcd-member-tls" "$etcd-client-tls" --ignore-not-found -o name)
case $(grep -c . <<<"$existing") in
  2) echo "etcd's Secrets already exist in $namespace" && exit ;;
  1) echo "only $existing exists in $namespace, and both must come from one CA: delete it and run this again" >&2 && exit 1 ;;
esac

dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT

issue() { # NAME EXTENSIONS SIGNER_FLAGS...
  local name=$dir/$1
  openssl ecparam -genkey -name prime256v1 -noout -out "$name.key"
  openssl req -new -key "$name.key" -subj "/CN=$1" -out "$name.csr"
  printf '%b\n' "$2" >"$name.ext"
  openssl x509 -req -sha256 -days 3650 -set_serial "0x$(openssl rand -hex 15)" \
    -in "$name.csr" -extfile "$name.ext" -out "$name.crt" "${@:3}" 2>"$dir/log" || { cat "$dir/log" >&2 && exit 1; }
}

members=DNS:$etcd-0.$etcd,DNS:$etcd-1.$etcd,DNS:$etcd-2.$etcd
ca=(-CA "$dir/etcd-ca.crt" -CAkey "$dir/etcd-ca.key")
issue etcd-ca 'basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign' -signkey "$dir/etcd-ca.key"
issue etcd-member "extendedKeyUsage=serverAuth,clientAuth\nsubjectAltName=$members" "${ca[@]}"
issue etcd-client 'extendedKeyUsage=clientAuth' "${ca[@]}"

for role in member client; do
  kubectl -n "$namespace" create secret generic "$etcd-$role-tls" --type=kubernetes.io/tls \
    --from-file=ca.crt="$dir/etcd-ca.crt" --from-file=tls.crt="$dir/etcd-$role.crt" --from-file=tls.key="$dir/etcd-$role.key"
done
