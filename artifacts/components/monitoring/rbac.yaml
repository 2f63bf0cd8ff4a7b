# Prometheus scrapes as this account, so that it never sends its own token to the server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics-reader
  namespace: skewsafe
automountServiceAccountToken: false
---
# kube-controller-manager fills in the token. It is valid until this Secret is deleted.
apiVersion: v1
kind: Secret
metadata:
  name: metrics-reader-token
  namespace: skewsafe
  annotations:
    kubernetes.io/service-account.name: metrics-reader
type: kubernetes.io/service-account-token
---
# RBAC cannot limit a path to one server, so this also allows /metrics of kube-apiserver.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:metrics-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skewsafe:metrics-reader
subjects:
- kind: ServiceAccount
  name: metrics-reader
  namespace: skewsafe
