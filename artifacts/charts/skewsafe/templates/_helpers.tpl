{{/* The start of every object's name. */}}
{{- define "skewsafe.fullname" -}}
{{ .Values.fullnameOverride | default "skewsafe" }}
{{- end }}

{{/* The name of the server's Deployment and Service. */}}
{{- define "skewsafe.server" -}}
{{ include "skewsafe.fullname" . }}-apiserver
{{- end }}

{{/* The name of etcd's StatefulSet and Service. */}}
{{- define "skewsafe.etcd" -}}
{{ include "skewsafe.fullname" . }}-etcd
{{- end }}

{{- define "skewsafe.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "skewsafe.server" .) }}
{{- end }}

{{- define "skewsafe.claim" -}}
{{ .Values.etcd.persistence.existingClaim | default (printf "%s-data" (include "skewsafe.server" .)) }}
{{- end }}

{{/* Where the data is, in words. The APIServices record it, so that an upgrade can refuse to change it. */}}
{{- define "skewsafe.storage" -}}
{{- if eq .Values.etcd.mode "embedded" -}}
PersistentVolumeClaim {{ include "skewsafe.claim" . }}
{{- else if eq .Values.etcd.mode "cluster" -}}
StatefulSet {{ include "skewsafe.etcd" . }}
{{- else -}}
an external etcd
{{- end }}
{{- end }}

{{/* Zero is a valid number of replicas, so `default` cannot be used. */}}
{{- define "skewsafe.replicas" -}}
{{- if kindIs "invalid" .Values.replicas -}}
{{ eq .Values.etcd.mode "embedded" | ternary 1 3 }}
{{- else -}}
{{ int .Values.replicas }}
{{- end }}
{{- end }}

{{/* The labels of every object. */}}
{{- define "skewsafe.labels" -}}
{{- $own := dict
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/managed-by" .Release.Service
  "app.kubernetes.io/part-of" .Chart.Name
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") -}}
{{ merge $own (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* The labels that select the server's pods. Its Service has them too. */}}
{{- define "skewsafe.selectorLabels" -}}
app.kubernetes.io/name: skewsafe-apiserver
{{- end }}

{{- define "skewsafe.etcdSelectorLabels" -}}
app.kubernetes.io/name: skewsafe-etcd
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ NAME). */}}
{{- define "skewsafe.metadata" -}}
{{- $root := first . -}}
name: {{ last . | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "skewsafe.labels" $root | nindent 2 }}
{{- end }}

{{/* The metadata of a cluster-scoped object. Takes (list $ NAME). */}}
{{- define "skewsafe.clusterMetadata" -}}
name: {{ last . | quote }}
labels:
  {{- include "skewsafe.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The metadata of an object that must last as long as the data. Takes (list $ NAME). */}}
{{- define "skewsafe.keptMetadata" -}}
{{ include "skewsafe.metadata" . }}
  skewsafe.example.com/keep: "true"
annotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* The subjects of a binding to the server. */}}
{{- define "skewsafe.subjects" -}}
- kind: ServiceAccount
  name: {{ include "skewsafe.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* A container's image and pull policy. Takes the values of an image. */}}
{{- define "skewsafe.image" -}}
{{- if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository .tag | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}

{{/*
A pod's metadata. Takes (dict "root" $ "pod" VALUES "selector" LABELS).
It omits the chart's version, so that a new chart alone restarts nothing.
*/}}
{{- define "skewsafe.podMetadata" -}}
{{- $labels := fromYaml .selector -}}
{{- $_ := set $labels "app.kubernetes.io/instance" .root.Release.Name -}}
labels:
  {{- merge $labels (.pod.podLabels | default dict) (.root.Values.commonLabels | default dict) | toYaml | nindent 2 }}
{{- with .pod.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the server's and etcd's pod specs have in common. Takes the same, and "spread" to prefer different nodes. */}}
{{- define "skewsafe.podSpec" -}}
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .root.Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with get $.pod $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if and .spread (not .pod.affinity) }}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- .selector | nindent 12 }}
{{- end }}
{{- end }}

{{/* The spec of a claim for etcd's data. */}}
{{- define "skewsafe.claimSpec" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.etcd.persistence.storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.etcd.persistence.size | quote }}
{{- end }}

{{/* A cert-manager CA, whose Issuer is named NAME-ca. Takes (dict "root" $ "name" NAME "commonName" TEXT). */}}
{{- define "skewsafe.certManagerCA" -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "skewsafe.metadata" (list .root (print .name "-root")) | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "skewsafe.metadata" (list .root (print .name "-ca")) | nindent 2 }}
spec:
  isCA: true
  commonName: {{ .commonName }}
  secretName: {{ .name }}-ca
  duration: 87600h
  # With the same key, a renewed CA still verifies the certificates that are in use.
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: {{ .name }}-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "skewsafe.metadata" (list .root (print .name "-ca")) | nindent 2 }}
spec:
  ca:
    secretName: {{ .name }}-ca
{{- end }}
