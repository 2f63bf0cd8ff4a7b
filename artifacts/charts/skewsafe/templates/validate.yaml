{{- /* This renders nothing. It refuses values that pass the schema and still cannot work. */}}
{{- $mode := .Values.etcd.mode }}
{{- $external := .Values.etcd.external }}

{{- if and (eq $mode "embedded") (gt (include "skewsafe.replicas" . | int) 1) }}
{{- fail "replicas is above 1, but only one can use the embedded etcd: set etcd.mode to cluster or external" }}
{{- end }}
{{- if and (ne $mode "embedded") .Values.etcd.persistence.existingClaim }}
{{- fail "etcd.persistence.existingClaim is only for the embedded etcd: remove it, or set etcd.mode=embedded" }}
{{- end }}
{{- if and (ne $mode "external") (or $external.servers $external.tlsSecret) }}
{{- fail (print "etcd.external would be ignored because etcd.mode is " $mode ": set etcd.mode=external") }}
{{- end }}
{{- if and (eq $mode "external") (not $external.servers) }}
{{- fail "etcd.mode is external, but there are no servers: list their URLs in etcd.external.servers" }}
{{- end }}
{{- range $external.servers }}
{{- if and (hasPrefix "https:" .) (not $external.tlsSecret) }}
{{- fail (print . " needs certificates: set etcd.external.tlsSecret to a Secret with ca.crt, tls.crt and tls.key") }}
{{- else if and (hasPrefix "http:" .) $external.tlsSecret }}
{{- fail (print . " would not use TLS, although etcd.external.tlsSecret is set: use an https URL") }}
{{- end }}
{{- end }}

{{- with .Values.minCompatibilityVersion }}
{{- if not (regexMatch "^1\\.(0|[1-9][0-9]*)$" .) }}
{{- fail (printf "minCompatibilityVersion is %q: give a release such as %q" . $.Chart.AppVersion) }}
{{- else if semverCompare (print ">" $.Chart.AppVersion) . }}
{{- fail (print "minCompatibilityVersion " . " is newer than this chart's release: set it to at most "
  $.Chart.AppVersion ", or use a newer chart") }}
{{- end }}
{{- end }}

{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) }}
{{- fail "serviceAccount.create is false: set serviceAccount.name to an existing ServiceAccount" }}
{{- end }}
{{- if and (not .Values.rbac.create) .Values.rbac.extraRules }}
{{- fail "rbac.extraRules would be ignored because rbac.create is false: add the rules to your own ClusterRole" }}
{{- end }}
{{- if and (ne .Values.tls.type "cert-manager") .Values.tls.certManager.issuerRef }}
{{- fail "tls.certManager.issuerRef would be ignored: set tls.type=cert-manager" }}
{{- end }}
{{- range $key, $labels := dict
  "commonLabels" .Values.commonLabels
  "podLabels" .Values.podLabels
  "etcd.cluster.podLabels" .Values.etcd.cluster.podLabels }}
{{- if hasKey ($labels | default dict) "app.kubernetes.io/name" }}
{{- fail (print $key " sets app.kubernetes.io/name, which selects the pods: use another label") }}
{{- end }}
{{- end }}

{{- $valueOfFlag := dict
  "--secure-port" "containerPort"
  "--min-compatibility-version" "minCompatibilityVersion"
  "--embedded-etcd-dir" "etcd.mode"
  "--etcd-servers" "etcd.external.servers"
  "--store-identity-configmap" "fullnameOverride"
  "--serving-cert-secret" "tls.type"
  "--serving-cert-service" "tls.type"
  "--tls-cert-file" "tls.type"
  "--tls-private-key-file" "tls.type" }}
{{- range .Values.args }}
{{- $flag := splitList "=" . | first }}
{{- with get $valueOfFlag $flag }}
{{- fail (print "args has " $flag ", which the chart sets: use the value " . " instead") }}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
{{- if has .name (list "MIN_COMPATIBILITY_VERSION" "POD_NAMESPACE") }}
{{- fail (print "extraEnv has " .name ", which the chart sets: remove it. To finalize, set minCompatibilityVersion") }}
{{- end }}
{{- end }}

{{- /* On an empty store every object seems deleted, and the garbage collector would delete whatever they own. */}}
{{- $storage := include "skewsafe.storage" . }}
{{- range list "v1beta1" "v1" }}
{{- $live := lookup "apiregistration.k8s.io/v1" "APIService" "" (print . ".skewsafe.example.com") }}
{{- $current := dig "metadata" "annotations" "skewsafe.example.com/storage" $storage $live }}
{{- if ne $current $storage }}
{{- fail (print "the objects are stored in " $current ", but these values would use " $storage
  ", and no data is moved: pass the earlier etcd and fullnameOverride values again. To change the storage on purpose, "
  "uninstall first, and delete the ConfigMap " (include "skewsafe.server" $) "-store") }}
{{- end }}
{{- end }}
