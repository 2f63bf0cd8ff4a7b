apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.skewsafe.example.com
spec:
  group: skewsafe.example.com
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 20
  service:
    name: apiserver
    namespace: skewsafe
