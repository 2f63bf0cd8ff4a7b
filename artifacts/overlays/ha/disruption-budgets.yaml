apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: skewsafe-apiserver
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: etcd
  namespace: skewsafe
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: skewsafe-etcd
