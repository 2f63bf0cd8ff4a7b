apiVersion: skewsafe.example.com/v1
kind: WorkerPool
metadata:
  name: transcoders
spec:
  replicas: 2
  template:
    image: example.com/transcoder:2.0
