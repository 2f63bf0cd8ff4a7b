# Takes away the server's permission to write the status of every ResourceQuota. A quota then shows the usage, but
# refuses nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {name: "skewsafe:resource-quota"}
  patch: |-
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata:
      name: any
- target: {kind: Deployment, name: apiserver}
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --disable-admission-plugins=ResourceQuota
