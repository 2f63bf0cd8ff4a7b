{{- if and (eq .Values.etcd.mode "embedded") (not .Values.etcd.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "skewsafe.keptMetadata" (list . (include "skewsafe.claim" .)) | nindent 2 }}
spec:
  {{- include "skewsafe.claimSpec" . | nindent 2 }}
{{- end }}
