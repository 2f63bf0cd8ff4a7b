apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  # The default job name would be the Service's, "apiserver", which dashboards and alerts take for kube-apiserver.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: skewsafe-apiserver
  endpoints:
  - port: https
    scheme: https
    authorization:
      credentials: {name: metrics-reader-token, key: token}
    tlsConfig:
      serverName: apiserver.skewsafe.svc
      ca:
        secret: {name: apiserver-tls, key: ca.crt}
