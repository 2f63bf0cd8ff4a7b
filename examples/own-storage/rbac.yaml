# All that the server needs, on every host.
apiVersion: v1
kind: Namespace
metadata:
  name: notes
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: apiserver
  namespace: notes
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: notes:apiserver
rules:
# The storage. RBAC cannot limit this to the ConfigMaps that hold Notes.
# Whoever may read or write the ConfigMaps of a namespace can do the same to its Notes.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
# Admission.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  - mutatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - validatingwebhookconfigurations
  verbs: [list, watch]
# API Priority and Fairness.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list, watch]
# Authentication and authorization. The front proxy's CA is in a ConfigMap, which the first rule covers.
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
  name: notes:apiserver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: notes:apiserver
subjects:
- kind: ServiceAccount
  name: apiserver
  namespace: notes
