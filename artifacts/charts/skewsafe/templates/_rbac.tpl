{{/* Binds the server to a ClusterRole. Takes (dict "root" $ "name" NAME), and "role" if that has another name. */}}
{{- define "skewsafe.clusterRoleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "skewsafe.clusterMetadata" (list .root .name) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .role | default .name }}
subjects:
{{ include "skewsafe.subjects" .root }}
{{- end }}

{{/* Binds the server to a Role. Takes the same, and "namespace". */}}
{{- define "skewsafe.roleBinding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "skewsafe.clusterMetadata" (list .root .name) | nindent 2 }}
  namespace: {{ quote .namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .role | default .name }}
subjects:
{{ include "skewsafe.subjects" .root }}
{{- end }}
