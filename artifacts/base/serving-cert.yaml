# The replicas fill this Secret and keep it current. It is shipped empty because RBAC cannot limit create by name.
apiVersion: v1
kind: Secret
metadata:
  name: apiserver-tls
  namespace: skewsafe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: skewsafe:serving-cert
  namespace: skewsafe
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [apiserver-tls]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skewsafe:serving-cert
  namespace: skewsafe
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: skewsafe:serving-cert
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:serving-cert
rules:
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.skewsafe.example.com, v1.skewsafe.example.com]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:serving-cert
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skewsafe:serving-cert
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
