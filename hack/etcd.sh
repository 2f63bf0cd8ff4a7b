#!/usr/bin/env bash
# Maintains the three-member etcd of the ha overlay or the chart, in the cluster that kubectl points at.
#
#   hack/etcd.sh NAMESPACE NAME backup CLAIM FILE    saves a snapshot as FILE on a PersistentVolumeClaim
#   hack/etcd.sh NAMESPACE NAME restore CLAIM FILE   replaces all data with that snapshot
#   hack/etcd.sh NAMESPACE NAME replace MEMBER       replaces member 0, 1 or 2 and its volume
#   hack/etcd.sh NAMESPACE NAME clear-nospace        compacts, defragments and clears the NOSPACE alarm
#
# NAME is etcd's StatefulSet: etcd in the overlay, and skewsafe-etcd in the chart.
set -euo pipefail
usage() { sed -n '2,9s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
[[ $# -ge 3 ]] || usage
namespace=$1 etcd=$2

die() { echo "$*" >&2 && exit 1; }
k() { kubectl --namespace="$namespace" "$@"; }
spec() { k get statefulset "$etcd" -o "jsonpath={.spec.$1}"; }
peer_url() { echo "https://$etcd-$1.$etcd:2380"; }

# use_member chooses the first of the given members that has a quorum, for etcdctl to run in.
use_member() {
  local n
  for n; do
    member=$etcd-$n
    k exec "$member" -- etcdctl get any >/dev/null && return
  done
  die "None of the members $* has a quorum, or their image has no etcdctl. Without a quorum, restore a backup."
}
etcdctl() { k exec "$member" -- etcdctl --command-timeout=10m "$@"; }
status() { etcdctl endpoint status --write-out=fields | awk -v field="\"$1\"" '$1 == field { print $3 }'; }

# run_tool CLAIM VOLUME PROGRAM ARGUMENTS... runs a program of etcd's image in a pod. The pod has the claim at /backup,
# and another volume, given as YAML, at /volume.
run_tool() {
  local pod phase
  k get persistentvolumeclaim "$1" >/dev/null
  pod=$(k create -o name -f - <<YAML
apiVersion: v1
kind: Pod
metadata: {generateName: $etcd-tool-}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext: $(spec template.spec.securityContext)
  imagePullSecrets: $(spec template.spec.imagePullSecrets)
  nodeSelector: $(spec template.spec.nodeSelector)
  tolerations: $(spec template.spec.tolerations)
  containers:
  - name: tool
    image: $(spec 'template.spec.containers[0].image')
    command: [$(printf '"%s",' "${@:3}")]
    securityContext: $(spec 'template.spec.containers[0].securityContext')
    volumeMounts: [{name: backup, mountPath: /backup}, {name: other, mountPath: /volume}]
  volumes:
  - {name: backup, persistentVolumeClaim: {claimName: "$1"}}
  - {name: other, $2}
YAML
  )
  echo "Waiting for $pod"
  until phase=$(k get "$pod" -o 'jsonpath={.status.phase}') || exit; [[ $phase == Succeeded || $phase == Failed ]]; do
    sleep 1
  done
  k logs "$pod" || true
  k delete "$pod"
  [[ $phase == Succeeded ]] || die "$3 failed."
}

# While this ConfigMap exists, a member with no data joins the others, and does not found a new cluster.
start_joining() {
  k delete configmap "$etcd-join" --ignore-not-found
  k create configmap "$etcd-join" --from-literal=ETCD_INITIAL_CLUSTER_STATE=existing
}

finish_joining() {
  local n deadline=$((SECONDS + 900))
  for n in 0 1 2; do
    until k exec "$etcd-$n" -- etcdctl get any &>/dev/null; do
      ((SECONDS < deadline)) || die "$etcd-$n has not joined. See: kubectl -n $namespace logs $etcd-$n"
      sleep 2
    done
  done
  k delete configmap "$etcd-join"
}

backup() {
  use_member 0 1 2
  run_tool "$1" "secret: {secretName: $etcd-client-tls}" etcdctl snapshot save "/backup/$2" \
    --endpoints="https://$member.$etcd:2379" --cacert=/volume/ca.crt --cert=/volume/tls.crt --key=/volume/tls.key
}

restore() {
  local servers
  servers=$(k get pods --selector=app.kubernetes.io/name=skewsafe-apiserver -o name)
  [[ -z $servers ]] || die "The server is running, and has cached newer objects: scale its Deployment to 0 first."
  local restore=(etcdutl snapshot restore "/backup/$2" --data-dir=/volume/etcd --name="$etcd-0"
    --initial-advertise-peer-urls="$(peer_url 0)"
    --initial-cluster="$etcd-0=$(peer_url 0),$etcd-1=$(peer_url 1),$etcd-2=$(peer_url 2)"
    --bump-revision=1000000000 --mark-compacted)
  run_tool "$1" "emptyDir: {}" "${restore[@]}" # a trial, before anything is deleted

  k scale statefulset "$etcd" --replicas=0
  k delete pod "$etcd"-{0,1,2} --ignore-not-found
  k delete persistentvolumeclaim "data-$etcd"-{0,1,2} --ignore-not-found
  k create -f - <<YAML
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-$etcd-0}
spec: $(spec 'volumeClaimTemplates[0].spec')
YAML
  # The others copy the data from member 0, so that their volumes need not be in the backup's zone.
  run_tool "$1" "persistentVolumeClaim: {claimName: data-$etcd-0}" "${restore[@]}"
  start_joining
  k scale statefulset "$etcd" --replicas=3
  finish_joining
}

replace() {
  local id attempt
  [[ $1 == [012] ]] || usage
  # Both others must work, or removing this one would lose the quorum.
  use_member $((($1 + 1) % 3))
  use_member $((($1 + 2) % 3))
  id=$(etcdctl member list | awk -F', ' -v url="$(peer_url "$1")" '$4 == url { print $1 }')
  [[ -z $id ]] || etcdctl member remove "$id"
  start_joining
  k delete persistentvolumeclaim "data-$etcd-$1" --ignore-not-found --wait=false
  k delete pod "$etcd-$1" --ignore-not-found
  for attempt in {1..10}; do # etcd refuses for a few seconds after its members have reconnected.
    etcdctl member add "$etcd-$1" --peer-urls="$(peer_url "$1")" >/dev/null && break
    ((attempt < 10)) || die "etcd refuses the new member. Run this again."
    sleep 2
  done
  finish_joining
}

clear_nospace() {
  local output used quota
  use_member 0 1 2
  output=$(etcdctl compact --physical "$(status Revision)" 2>&1) || [[ $output == *"has been compacted"* ]] || die "$output"
  # etcd counts the freed pages only after two more commits, and these are writes that the alarm allows.
  etcdctl role add clear-nospace >/dev/null
  etcdctl role delete clear-nospace >/dev/null
  used=$(status DBSizeInUse) quota=$(status DBSizeQuota)
  # A defragmentation copies the live data, on a volume that is twice the quota.
  ((used < quota * 3 / 4)) ||
    die "$used bytes are in use. Delete objects until that is below $((quota * 3 / 4)), and run this again."
  etcdctl defrag --cluster
  etcdctl alarm disarm
}

case $3:$# in
  backup:5) backup "$4" "$5" ;;
  restore:5) restore "$4" "$5" ;;
  replace:4) replace "$4" ;;
  clear-nospace:3) clear_nospace ;;
  *) usage ;;
esac
