# This needs --min-compatibility-version=skewsafe=1.3 on every replica.
apiVersion: skewsafe.example.com/v1
kind: WorkerClass
metadata:
  name: small
spec:
  maxReplicas: 5
