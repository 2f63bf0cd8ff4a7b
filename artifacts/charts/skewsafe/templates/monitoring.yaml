{{- if .Values.monitoring.enabled }}
{{- $server := include "skewsafe.server" . }}
{{- $reader := print (include "skewsafe.fullname" .) "-metrics-reader" }}
{{- $role := print (include "skewsafe.fullname" .) ":metrics-reader" }}
{{- $labels := merge (include "skewsafe.labels" . | fromYaml) (.Values.monitoring.labels | default dict) }}
# Prometheus scrapes as this account, so that it never sends its own token to the server.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skewsafe.metadata" (list . $reader) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "skewsafe.metadata" (list . (print $reader "-token")) | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
type: kubernetes.io/service-account-token
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $role) | nindent 2 }}
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $role) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
- kind: ServiceAccount
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $server }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "skewsafe.selectorLabels" . | nindent 6 }}
  endpoints:
  - port: https
    scheme: https
    {{- with .Values.monitoring.interval }}
    interval: {{ . }}
    {{- end }}
    authorization:
      credentials:
        name: {{ $reader }}-token
        key: token
    tlsConfig:
      serverName: {{ $server }}.{{ .Release.Namespace }}.svc
      ca:
        secret:
          name: {{ $server }}-{{ eq .Values.tls.type "cert-manager" | ternary "issued-tls" "tls" }}
          key: ca.crt
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).spec.groups }}
{{- $disabled := .Values.monitoring.disabledAlerts | default list }}
{{- $names := list }}
{{- $rules := list }}
{{- range $group.rules }}
  {{- $names = append $names .alert }}
  {{- if not (has .alert $disabled) }}
    {{- $rules = append $rules . }}
  {{- end }}
{{- end }}
{{- range $disabled }}
  {{- if not (has . $names) }}
    {{- fail (printf "monitoring.disabledAlerts has %q, but the alerts are %s" . (join ", " $names)) }}
  {{- end }}
{{- end }}
{{- with $rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $server }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  groups:
  - name: {{ $group.name }}
    rules:
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
