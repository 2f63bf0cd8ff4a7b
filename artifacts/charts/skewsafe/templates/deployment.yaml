{{- $server := include "skewsafe.server" . }}
{{- $etcd := include "skewsafe.etcd" . }}
{{- $embedded := eq .Values.etcd.mode "embedded" }}
{{- $certManager := eq .Values.tls.type "cert-manager" }}
{{- $etcdServers := .Values.etcd.external.servers }}
{{- $etcdSecret := .Values.etcd.external.tlsSecret }}
{{- if eq .Values.etcd.mode "cluster" }}
{{- $etcdServers = list }}
{{- range until 3 }}
{{- $etcdServers = append $etcdServers (printf "https://%s-%d.%s:2379" $etcd . $etcd) }}
{{- end }}
{{- $etcdSecret = print $etcd "-client-tls" }}
{{- end }}
{{- $pod := dict "root" . "pod" .Values "selector" (include "skewsafe.selectorLabels" .) "spread" (not $embedded) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "skewsafe.metadata" (list . $server) | nindent 2 }}
  {{- with .Values.deploymentAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ include "skewsafe.replicas" . }}
  {{- if $embedded }}
  # Only one process can open etcd's directory, so the old pod has to stop first.
  strategy:
    type: Recreate
  {{- else }}
  # At least the shutdown delay, so that one replica has exited before the next starts to close its connections.
  minReadySeconds: 10
  strategy:
    {{- if eq (.Values.updateStrategy.type | default "") "Recreate" }}
    type: Recreate
    {{- else }}
    {{- toYaml .Values.updateStrategy | nindent 4 }}
    {{- end }}
  {{- end }}
  selector:
    matchLabels:
      {{- $pod.selector | nindent 6 }}
  template:
    metadata:
      {{- include "skewsafe.podMetadata" $pod | nindent 6 }}
    spec:
      serviceAccountName: {{ include "skewsafe.serviceAccount" . | quote }}
      {{- include "skewsafe.podSpec" $pod | nindent 6 }}
      {{- if .Values.hostNetwork.enabled }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- if not $embedded }}
      # The shutdown delay, and the 60 s that a request may take.
      terminationGracePeriodSeconds: 80
      {{- end }}
      containers:
      - name: apiserver
        {{- include "skewsafe.image" .Values.image | nindent 8 }}
        args:
        - --secure-port={{ int .Values.containerPort }}
        {{- if $certManager }}
        - --tls-cert-file=/tls/tls.crt
        - --tls-private-key-file=/tls/tls.key
        {{- else }}
        - --serving-cert-secret=$(POD_NAMESPACE)/{{ $server }}-tls
        - --serving-cert-service={{ $server }}
        {{- end }}
        - --cert-dir=
        - --min-compatibility-version=$(MIN_COMPATIBILITY_VERSION)
        - --shutdown-watch-termination-grace-period=5s
        - --store-identity-configmap=$(POD_NAMESPACE)/{{ $server }}-store
        {{- if $embedded }}
        - --embedded-etcd-dir=/data/etcd
        {{- else }}
        - {{ print "--etcd-servers=" (join "," $etcdServers) | quote }}
        {{- if $etcdSecret }}
        - --etcd-cafile=/etcd-tls/ca.crt
        - --etcd-certfile=/etcd-tls/tls.crt
        - --etcd-keyfile=/etcd-tls/tls.key
        {{- end }}
        # A stopping replica serves until every node has removed it from the Service. Meanwhile it closes
        # kube-apiserver's connections one by one, which HTTP/2 cannot do without failing writes.
        - --shutdown-delay-duration=10s
        - --disable-http2-serving
        {{- end }}
        {{- if not .Values.resourceQuota.enabled }}
        - --disable-admission-plugins=ResourceQuota
        {{- end }}
        {{- if .Values.storageVersionLease.enabled }}
        - --storage-version-lease
        {{- end }}
        {{- range .Values.args }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: MIN_COMPATIBILITY_VERSION
          {{- with .Values.minCompatibilityVersion }}
          value: {{ print "skewsafe=" . | quote }}
          {{- end }}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - name: secure
          containerPort: {{ int .Values.containerPort }}
        # The server waits for a kube-apiserver that is unreachable. After 10 minutes a restart has no back-off.
        startupProbe:
          httpGet: {scheme: HTTPS, port: secure, path: "/livez?exclude=etcd"}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 330
        # A restart does not bring etcd back, so losing etcd only makes a replica unready.
        livenessProbe:
          httpGet: {scheme: HTTPS, port: secure, path: "/livez?exclude=etcd"}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {scheme: HTTPS, port: secure, path: /readyz}
          periodSeconds: 3
          timeoutSeconds: 10
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.securityContext | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        {{- if $certManager }}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
        {{- if $embedded }}
        - {name: data, mountPath: /data}
        {{- else if $etcdSecret }}
        - {name: etcd-tls, mountPath: /etcd-tls, readOnly: true}
        {{- end }}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      {{- if $certManager }}
      - name: tls
        secret:
          secretName: {{ $server }}-issued-tls
      {{- end }}
      {{- if $embedded }}
      - name: data
        persistentVolumeClaim:
          claimName: {{ include "skewsafe.claim" . | quote }}
      {{- else if $etcdSecret }}
      - name: etcd-tls
        secret:
          secretName: {{ quote $etcdSecret }}
      {{- end }}
      {{- with .Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
