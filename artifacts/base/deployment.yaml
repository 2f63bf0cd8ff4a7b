apiVersion: apps/v1
kind: Deployment
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: skewsafe-apiserver
  template:
    metadata:
      labels:
        app.kubernetes.io/name: skewsafe-apiserver
    spec:
      serviceAccountName: apiserver
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each mount makes the embedded etcd's private directory accessible to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: apiserver
        image: skewsafe-apiserver:dev
        # Components replace the first two by position. Add others at the end.
        args:
        - --secure-port=PORT # from components/settings, with the port named secure
        - --serving-cert-secret=$(POD_NAMESPACE)/apiserver-tls
        - --cert-dir= # nothing is written to the read-only root
        - --min-compatibility-version=$(MIN_COMPATIBILITY_VERSION)
        - --shutdown-watch-termination-grace-period=5s
        - --store-identity-configmap=$(POD_NAMESPACE)/apiserver-store
        env:
        # Empty means the minimum that etcd holds. It has no value here, so that one from `kubectl set env` survives the
        # next apply.
        - name: MIN_COMPATIBILITY_VERSION
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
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
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        # A replica that refuses to start says why in its last lines, which kubectl describe then shows.
        terminationMessagePolicy: FallbackToLogsOnError
