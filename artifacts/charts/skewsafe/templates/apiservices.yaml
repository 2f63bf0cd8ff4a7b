{{- $annotations := dict "skewsafe.example.com/storage" (include "skewsafe.storage" .) }}
{{- if eq .Values.tls.type "cert-manager" }}
{{- $certificate := printf "%s/%s" .Release.Namespace (include "skewsafe.server" .) }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" $certificate }}
{{- end }}
{{- $annotations = merge $annotations (.Values.apiService.annotations | default dict) }}
{{- $priorities := dict "v1beta1" 10 "v1" 20 }}
{{- range .Values.apiService.versions }}
---
# The server or cert-manager sets the CA bundle. The chart never names that field, so no upgrade or rollback resets it.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  {{- include "skewsafe.clusterMetadata" (list $ (print . ".skewsafe.example.com")) | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
spec:
  group: skewsafe.example.com
  version: {{ . }}
  groupPriorityMinimum: 1000
  versionPriority: {{ get $priorities . }}
  service:
    name: {{ include "skewsafe.server" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
