# The server's permissions on kube-apiserver (the host).
# RBAC names no versions and accepts resources that a host does not serve,
# so the same rules hold on every host, and are already in place when an upgrade brings a new API.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:apiserver
rules:
# Namespace lifecycle admission.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# Admission webhooks and policies.
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  - mutatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - validatingwebhookconfigurations
  verbs: [list, watch]
# Priority and fairness. Only the host writes the status of a FlowSchema.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list, watch]
# Noticing that the server was installed again.
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.skewsafe.example.com, v1.skewsafe.example.com]
  verbs: [get, list, watch]
# Publishing the storage version, where the host serves that API. RBAC cannot limit create by name.
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions]
  verbs: [create]
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions]
  resourceNames: [skewsafe.example.com.workerpools, skewsafe.example.com.workerclasses]
  verbs: [get, update]
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions/status]
  resourceNames: [skewsafe.example.com.workerpools, skewsafe.example.com.workerclasses]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:apiserver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skewsafe:apiserver
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
---
# Token and access reviews.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:auth-delegator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:auth-delegator
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
---
# The CA with which the server authenticates the host's proxy.
# This binding stays in kube-system wherever the server runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: skewsafe:auth-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
---
# Object-count quotas. components/no-resource-quota removes these two objects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:resource-quota
rules:
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
# The plugin reserves quota by raising status.used before it admits a create.
- apiGroups: [""]
  resources: [resourcequotas/status]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: skewsafe:resource-quota
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: skewsafe:resource-quota
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: skewsafe
