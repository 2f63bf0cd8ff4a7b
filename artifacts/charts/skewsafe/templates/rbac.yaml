{{- if .Values.rbac.create }}
{{- $prefix := include "skewsafe.fullname" . }}
{{- $name := print $prefix ":apiserver" }}
# RBAC names no versions and accepts resources that a cluster does not serve. So these rules fit every cluster,
# and are already in place when a cluster upgrade brings a new API.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "skewsafe.clusterMetadata" (list . $name) | nindent 2 }}
rules:
# Namespace lifecycle admission.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# Admission webhooks and policies.
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - mutatingadmissionpolicies
  - mutatingadmissionpolicybindings
  - mutatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - validatingwebhookconfigurations
  verbs: [list, watch]
# Priority and fairness. The status of a FlowSchema is written only by kube-apiserver.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list, watch]
# Noticing that the server was installed again.
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1beta1.skewsafe.example.com, v1.skewsafe.example.com]
  verbs: [get, list, watch]
# Publishing the storage version, where the cluster serves that API. RBAC cannot limit create by name.
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions]
  verbs: [create]
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions]
  resourceNames: [skewsafe.example.com.workerpools, skewsafe.example.com.workerclasses]
  verbs: [get, update]
- apiGroups: [internal.apiserver.k8s.io]
  resources: [storageversions/status]
  resourceNames: [skewsafe.example.com.workerpools, skewsafe.example.com.workerclasses]
  verbs: [update]
{{- with .Values.rbac.extraRules }}
{{ toYaml . }}
{{- end }}
---
{{ include "skewsafe.clusterRoleBinding" (dict "root" . "name" $name) }}
---
# Token and access reviews.
{{- $name = print $prefix ":auth-delegator" }}
{{ include "skewsafe.clusterRoleBinding" (dict "root" . "name" $name "role" "system:auth-delegator") }}
---
# Reading the CA of kube-apiserver's front proxy.
{{- $name = print $prefix ":auth-reader" }}
{{- $role := "extension-apiserver-authentication-reader" }}
{{ include "skewsafe.roleBinding" (dict "root" . "name" $name "role" $role "namespace" "kube-system") }}
{{- end }}
