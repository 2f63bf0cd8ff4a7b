apiVersion: v1
kind: Namespace
metadata:
  name: skewsafe
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    skewsafe.example.com/keep: "true"
  # Deleting the namespace would delete the volume claims.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
