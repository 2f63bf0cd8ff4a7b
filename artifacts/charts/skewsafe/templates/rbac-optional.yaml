{{- if and .Values.rbac.create .Values.resourceQuota.enabled }}
{{- $name := print (include "skewsafe.fullname" .) ":resource-quota" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $name) | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [list, watch]
# The plugin reserves quota by raising status.used before it admits a create.
- apiGroups: [""]
  resources: [resourcequotas/status]
  verbs: [update]
---
{{ include "skewsafe.clusterRoleBinding" (dict "root" . "name" $name) }}
{{- end }}
{{- if and .Values.rbac.create .Values.storageVersionLease.enabled }}
{{- $name := print (include "skewsafe.fullname" .) ":storage-version-lease" }}
---
# A Lease is named after its process, so RBAC cannot limit the names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $name) | nindent 2 }}
  namespace: kube-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update, delete]
---
{{ include "skewsafe.roleBinding" (dict "root" . "name" $name "namespace" "kube-system") }}
{{- end }}
