{{- if eq .Values.tls.type "cert-manager" }}
{{- $server := include "skewsafe.server" . }}
{{- if not .Values.tls.certManager.issuerRef }}
{{ include "skewsafe.certManagerCA" (dict "root" . "name" $server "commonName" "skewsafe-apiserver-ca") }}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "skewsafe.metadata" (list . $server) | nindent 2 }}
spec:
  secretName: {{ $server }}-issued-tls
  dnsNames: [{{ $server }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, key encipherment, server auth]
  issuerRef:
    {{- .Values.tls.certManager.issuerRef | default (dict "name" (print $server "-ca")) | toYaml | nindent 4 }}
{{- end }}
