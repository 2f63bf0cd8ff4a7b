apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: apiserver-data
  namespace: skewsafe
  labels:
    skewsafe.example.com/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 4Gi # etcd's 2 GiB quota, and its log
