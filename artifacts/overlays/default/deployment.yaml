apiVersion: apps/v1
kind: Deployment
metadata:
  name: apiserver
spec:
  replicas: 1
  # A second process on the directory is refused, so the old pod has to go first.
  strategy:
    type: Recreate
  template:
    spec:
      containers:
      - name: apiserver
        volumeMounts:
        - name: data
          mountPath: /data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: apiserver-data
