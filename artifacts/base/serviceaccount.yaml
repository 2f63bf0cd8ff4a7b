apiVersion: v1
kind: ServiceAccount
metadata:
  name: apiserver
  namespace: skewsafe
