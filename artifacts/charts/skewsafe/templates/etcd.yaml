{{- if eq .Values.etcd.mode "cluster" }}
{{- $etcd := include "skewsafe.etcd" . }}
{{- $values := .Values.etcd.cluster }}
{{- $pod := dict "root" . "pod" $values "selector" (include "skewsafe.etcdSelectorLabels" .) "spread" true }}
{{- $peers := list }}
{{- range until 3 }}
{{- $peers = append $peers (printf "%s-%d=https://%s-%d.%s:2380" $etcd . $etcd . $etcd) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "skewsafe.metadata" (list . $etcd) | nindent 2 }}
spec:
  clusterIP: None
  # No member is ready before it has found the others.
  publishNotReadyAddresses: true
  selector:
    {{- $pod.selector | nindent 4 }}
  ports:
  - {name: client, port: 2379}
  - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "skewsafe.metadata" (list . $etcd) | nindent 2 }}
spec:
  serviceName: {{ $etcd }}
  # Fixed by --initial-cluster.
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- $pod.selector | nindent 6 }}
  template:
    metadata:
      {{- include "skewsafe.podMetadata" $pod | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "skewsafe.podSpec" $pod | nindent 6 }}
      containers:
      - name: etcd
        {{- include "skewsafe.image" $values.image | nindent 8 }}
        command: [etcd]
        args:
        - --name=$(POD_NAME)
        - --data-dir=/data/etcd
        - --initial-cluster={{ join "," $peers }}
        - --listen-client-urls=https://0.0.0.0:2379
        - --advertise-client-urls=https://$(POD_NAME).{{ $etcd }}:2379
        - --client-cert-auth
        - --trusted-ca-file=/tls/ca.crt
        - --cert-file=/tls/tls.crt
        - --key-file=/tls/tls.key
        - --listen-peer-urls=https://0.0.0.0:2380
        - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $etcd }}:2380
        - --peer-client-cert-auth
        - --peer-trusted-ca-file=/tls/ca.crt
        - --peer-cert-file=/tls/tls.crt
        - --peer-key-file=/tls/tls.key
        # A peer is known by its certificate's name. Checking its address too would shut a restarted member out
        # for as long as DNS caches the old one.
        - --peer-cert-allowed-cn=etcd-member
        - --peer-skip-client-san-verification
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --watch-progress-notify-interval=5s
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        # For etcdctl in this pod.
        - {name: ETCDCTL_ENDPOINTS, value: "https://$(POD_NAME).{{ $etcd }}:2379"}
        - {name: ETCDCTL_CACERT, value: /tls/ca.crt}
        - {name: ETCDCTL_CERT, value: /tls/tls.crt}
        - {name: ETCDCTL_KEY, value: /tls/tls.key}
        # hack/etcd.sh creates this while a member with no data has to join the others.
        envFrom:
        - configMapRef: {name: {{ $etcd }}-join, optional: true}
        ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
        startupProbe:
          httpGet: {port: metrics, path: /livez}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 150
        livenessProbe:
          httpGet: {port: metrics, path: /livez}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {port: metrics, path: /readyz}
          periodSeconds: 3
          timeoutSeconds: 10
        resources:
          {{- toYaml $values.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.securityContext | nindent 10 }}
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
      - name: tls
        secret:
          secretName: {{ $etcd }}-member-tls
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      {{- include "skewsafe.claimSpec" . | nindent 6 }}
{{- end }}
