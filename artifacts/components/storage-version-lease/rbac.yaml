apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skewsafe:storage-version-lease
  namespace: kube-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skewsafe:storage-version-lease
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: skewsafe:storage-version-lease
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
