# All that the adapter needs. It has no admission, so it needs no permission for policies or webhooks.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics-adapter
  namespace: skewsafe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:metrics-adapter
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
- apiGroups: [skewsafe.example.com]
  resources: [workerpools]
  verbs: [get, list]
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:metrics-adapter
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skewsafe:metrics-adapter
subjects:
- kind: ServiceAccount
  name: metrics-adapter
  namespace: skewsafe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skewsafe:metrics-adapter
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: metrics-adapter
  namespace: skewsafe
