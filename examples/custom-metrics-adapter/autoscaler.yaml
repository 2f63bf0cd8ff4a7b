# One worker for every ten items in the queue: this pool is scaled from 1 to 5.
apiVersion: skewsafe.example.com/v1
kind: WorkerPool
metadata:
  name: encoders
  namespace: default
  annotations:
    skewsafe.example.com/queue-length: "50"
spec:
  replicas: 1
  template:
    image: example.com/encoder:1
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: encoders
  namespace: default
spec:
  scaleTargetRef: {apiVersion: skewsafe.example.com/v1, kind: WorkerPool, name: encoders}
  maxReplicas: 10
  metrics:
  - type: Object
    object:
      describedObject: {apiVersion: skewsafe.example.com/v1, kind: WorkerPool, name: encoders}
      metric: {name: queue_length}
      target: {type: AverageValue, averageValue: "10"}
