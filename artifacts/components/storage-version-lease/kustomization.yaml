# For hosts that serve the alpha StorageVersion API and run the storage version GC controller, which deletes every
# entry that has no kube-apiserver Lease. Opt-in: each Lease is named after a replica, so RBAC cannot limit the names,
# and the server could then disturb leader election in kube-system.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- target: {kind: Deployment, name: apiserver}
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --storage-version-lease
