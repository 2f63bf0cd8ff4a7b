{{- if eq .Values.etcd.mode "cluster" }}
{{- $etcd := include "skewsafe.etcd" . }}
{{- $members := list }}
{{- range until 3 }}
{{- $members = append $members (printf "%s-%d.%s" $etcd . $etcd) }}
{{- end }}

{{- if eq .Values.etcd.cluster.tls.type "cert-manager" }}
{{ include "skewsafe.certManagerCA" (dict "root" . "name" $etcd "commonName" "skewsafe-etcd-ca") }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "skewsafe.metadata" (list . (print $etcd "-member")) | nindent 2 }}
spec:
  secretName: {{ $etcd }}-member-tls
  commonName: etcd-member
  dnsNames: {{ toJson $members }}
  usages: [digital signature, key encipherment, server auth, client auth]
  issuerRef:
    name: {{ $etcd }}-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "skewsafe.metadata" (list . (print $etcd "-client")) | nindent 2 }}
spec:
  secretName: {{ $etcd }}-client-tls
  commonName: etcd-client
  usages: [digital signature, key encipherment, client auth]
  issuerRef:
    name: {{ $etcd }}-ca

{{- else if eq .Values.etcd.cluster.tls.type "helm" }}
{{- $data := dict }}
{{- range $role := list "member" "client" }}
{{- with lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $etcd $role) }}
{{- $_ := set $data $role .data }}
{{- end }}
{{- end }}
{{- if eq (len $data) 1 }}
{{- fail (print "only one of etcd's two Secrets exists, and both must come from one CA: delete "
  $etcd "-" (keys $data | first) "-tls, run this again, and then restart every pod") }}
{{- else if not $data }}
{{- $ca := genCA "skewsafe-etcd-ca" 3650 }}
{{- range $role, $names := dict "member" $members "client" list }}
{{- $cert := genSignedCert (print "etcd-" $role) nil $names 3650 $ca }}
{{- $files := dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- $_ := set $data $role $files }}
{{- end }}
{{- end }}
{{- range $role, $files := $data }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "skewsafe.metadata" (list $ (printf "%s-%s-tls" $etcd $role)) | nindent 2 }}
type: kubernetes.io/tls
# `helm template` cannot read the existing Secret and makes a new CA each time. etcd loads its CA only at start, so
# applying that would cut the members off from each other. An immutable Secret makes the apply fail instead.
immutable: true
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
