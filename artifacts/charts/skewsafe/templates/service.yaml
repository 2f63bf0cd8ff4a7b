{{- $labels := include "skewsafe.selectorLabels" . | fromYaml }}
{{- $labels = merge $labels (include "skewsafe.labels" . | fromYaml) (.Values.service.labels | default dict) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skewsafe.server" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "skewsafe.selectorLabels" . | nindent 4 }}
  ports:
  - name: https
    port: 443
    targetPort: secure
