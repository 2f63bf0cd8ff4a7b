apiVersion: apps/v1
kind: Deployment
metadata:
  name: apiserver
spec:
  replicas: 3
  # No less than the shutdown delay, so that one replica has gone before the next begins to close its connections.
  # Otherwise kube-apiserver reuses its idle connections to the first replica just as that one exits.
  minReadySeconds: 10
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    spec:
      terminationGracePeriodSeconds: 80 # the shutdown delay, and the 60 s that a request may take
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: skewsafe-apiserver
      containers:
      - name: apiserver
        volumeMounts:
        - name: etcd-tls
          mountPath: /etcd-tls
          readOnly: true
      volumes:
      - name: etcd-tls
        secret:
          secretName: etcd-client-tls
