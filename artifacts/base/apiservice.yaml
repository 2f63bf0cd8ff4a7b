# No caBundle: the server or cert-manager sets it, and applying this again must not remove it.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.skewsafe.example.com
spec:
  group: skewsafe.example.com
  version: v1beta1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service:
    name: apiserver
    namespace: skewsafe
