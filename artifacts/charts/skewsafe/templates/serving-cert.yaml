{{- if eq .Values.tls.type "self-managed" }}
{{- $secret := print (include "skewsafe.server" .) "-tls" }}
{{- $name := print (include "skewsafe.fullname" .) ":serving-cert" }}
# The replicas fill this Secret and renew it. The chart creates it empty because RBAC cannot limit create by name.
apiVersion: v1
kind: Secret
metadata:
  {{- include "skewsafe.metadata" (list . $secret) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "skewsafe.metadata" (list . $name) | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $secret }}]
  verbs: [get, list, watch, update]
---
{{ include "skewsafe.roleBinding" (dict "root" . "name" $name "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $name) | nindent 2 }}
rules:
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.skewsafe.example.com, v1.skewsafe.example.com]
  verbs: [get, list, watch, patch]
---
{{ include "skewsafe.clusterRoleBinding" (dict "root" . "name" $name) }}
{{- end }}
{{- end }}
