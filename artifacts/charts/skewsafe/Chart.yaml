apiVersion: v2
name: skewsafe
description: An aggregated Kubernetes API server that tolerates version skew with kube-apiserver and among its replicas
type: application
version: 1.3.0
appVersion: "1.3"
kubeVersion: ">=1.22.0-0"
home: https://github.com/skewsafe/skewsafe
sources:
- https://github.com/skewsafe/skewsafe
keywords: [apiserver, aggregation, version-skew]
