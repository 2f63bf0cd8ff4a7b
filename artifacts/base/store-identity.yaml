# The server records here which etcd data is its own, and refuses any other. It is shipped empty, and must last as long
# as the data.
apiVersion: v1
kind: ConfigMap
metadata:
  name: apiserver-store
  namespace: skewsafe
  labels:
    skewsafe.example.com/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skewsafe:store-identity
  namespace: skewsafe
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [apiserver-store]
  verbs: [get, list, watch, update]
# The server keeps a backup, which no manifest replaces. With resourceNames, create permits only server-side apply.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [apiserver-store-backup]
  verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skewsafe:store-identity
  namespace: skewsafe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: skewsafe:store-identity
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
