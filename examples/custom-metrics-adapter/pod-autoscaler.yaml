# One pod for every ten items in the pods' queues.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: encoders
  namespace: default
spec:
  selector:
    matchLabels: {app: encoder}
  template:
    metadata:
      labels: {app: encoder}
    spec:
      containers:
      - name: encoder
        image: example.com/encoder:1
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: encoder-pods
  namespace: default
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: encoders}
  maxReplicas: 10
  metrics:
  - type: Pods
    pods:
      metric: {name: queue_length}
      target: {type: AverageValue, averageValue: "10"}
