apiVersion: skewsafe.example.com/v1beta1
kind: WorkerPool
metadata:
  name: thumbnails
spec:
  size: 3
  image: example.com/thumbnailer:1.4
