{{- if and .Values.podDisruptionBudget.enabled (ne .Values.etcd.mode "embedded") }}
{{- $selectors := dict (include "skewsafe.server" .) (include "skewsafe.selectorLabels" .) }}
{{- if eq .Values.etcd.mode "cluster" }}
{{- $_ := set $selectors (include "skewsafe.etcd" .) (include "skewsafe.etcdSelectorLabels" .) }}
{{- end }}
{{- range $name, $selector := $selectors }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "skewsafe.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
