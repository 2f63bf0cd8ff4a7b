# Members are addressed as etcd-N.etcd, so that neither this file nor the certificates name the namespace.
apiVersion: v1
kind: Service
metadata:
  name: etcd
  namespace: skewsafe
spec:
  clusterIP: None
  publishNotReadyAddresses: true # no member is ready before it has found the others
  selector:
    app.kubernetes.io/name: skewsafe-etcd
  ports:
  - {name: client, port: 2379}
  - {name: peer, port: 2380}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: etcd
  namespace: skewsafe
spec:
  serviceName: etcd
  replicas: 3 # fixed by --initial-cluster
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: skewsafe-etcd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: skewsafe-etcd
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: skewsafe-etcd
      containers:
      - name: etcd
        image: gcr.io/etcd-development/etcd:v3.7.5
        command: [etcd]
        args:
        - --name=$(POD_NAME)
        - --data-dir=/data/etcd
        - --initial-cluster=etcd-0=https://etcd-0.etcd:2380,etcd-1=https://etcd-1.etcd:2380,etcd-2=https://etcd-2.etcd:2380
        - --listen-client-urls=https://0.0.0.0:2379
        - --advertise-client-urls=https://$(POD_NAME).etcd:2379
        - --client-cert-auth
        - --trusted-ca-file=/tls/ca.crt
        - --cert-file=/tls/tls.crt
        - --key-file=/tls/tls.key
        - --listen-peer-urls=https://0.0.0.0:2380
        - --initial-advertise-peer-urls=https://$(POD_NAME).etcd:2380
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
        - {name: ETCDCTL_ENDPOINTS, value: "https://$(POD_NAME).etcd:2379"}
        - {name: ETCDCTL_CACERT, value: /tls/ca.crt}
        - {name: ETCDCTL_CERT, value: /tls/tls.crt}
        - {name: ETCDCTL_KEY, value: /tls/tls.key}
        # hack/etcd.sh creates this while a member with no data has to join the others.
        envFrom:
        - configMapRef: {name: etcd-join, optional: true}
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
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: data, mountPath: /data}
        - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
      - name: tls
        secret:
          secretName: etcd-member-tls
  volumeClaimTemplates:
  - metadata:
      name: data
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 4Gi # etcd's 2 GiB quota, and its log
