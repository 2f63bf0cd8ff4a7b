{{- $configMap := print (include "skewsafe.server" .) "-store" }}
{{- $name := print (include "skewsafe.fullname" .) ":store-identity" }}
# The server records here which etcd data is its own, and refuses any other. It restores the data if
# "helm upgrade --force" removes it.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "skewsafe.keptMetadata" (list . $configMap) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "skewsafe.metadata" (list . $name) | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $configMap }}]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $configMap }}-backup]
  verbs: [get, create, patch]
---
{{ include "skewsafe.roleBinding" (dict "root" . "name" $name "namespace" .Release.Namespace) }}
{{- end }}
