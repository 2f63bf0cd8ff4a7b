# These add the API to the built-in view, edit and admin roles. None of them can write a WorkerClass.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [skewsafe.example.com]
  resources: [workerpools, workerclasses, storagerecords, serverreplicas]
  verbs: [get, list, watch]
- apiGroups: [skewsafe.example.com]
  resources: [workerpools/scale, workerpools/status]
  verbs: [get]
- apiGroups: [skewsafe.example.com]
  resources: [storagestatus]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: skewsafe:edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- apiGroups: [skewsafe.example.com]
  resources: [workerpools]
  verbs: [create, update, patch, delete, deletecollection]
- apiGroups: [skewsafe.example.com]
  resources: [workerpools/scale]
  verbs: [update, patch]
