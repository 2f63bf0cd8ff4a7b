# All that the server needs, on every host.
apiVersion: v1
kind: Namespace
metadata:
  name: flowcontrol-fallback
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apiserver
  namespace: flowcontrol-fallback
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flowcontrol-fallback
rules:
# API Priority and Fairness. A rule covers every version of its group.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list, watch]
# Authentication and authorization.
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
  name: flowcontrol-fallback
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flowcontrol-fallback
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: flowcontrol-fallback
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flowcontrol-fallback
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: flowcontrol-fallback
