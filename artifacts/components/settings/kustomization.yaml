# The one place that sets the namespace and the port. List it after every other component.
#
# Kustomize's own `namespace:` field is no substitute: it also moves the bindings that must stay in kube-system.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {kind: Namespace}
  patch: |-
    - op: replace
      path: /metadata/name
      value: skewsafe # the namespace
- target: {kind: Deployment, name: apiserver}
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/ports
      value:
      - name: secure
        containerPort: 8443 # the port, which the control plane must be able to reach on the pods

# The rest carries those two values to whatever refers to them.
replacements:
- source: {kind: Namespace}
  targets:
  - select: {namespace: skewsafe} # as the manifests are written, whatever the setting is
    fieldPaths: [metadata.namespace]
  - select: {kind: RoleBinding}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: ClusterRoleBinding}
    fieldPaths: [subjects.0.namespace]
  - select: {kind: APIService}
    fieldPaths: [spec.service.namespace]
  - select: {kind: Certificate, name: apiserver}
    fieldPaths: [spec.dnsNames.0]
    options: {delimiter: ".", index: 1}
  - select: {kind: ServiceMonitor}
    fieldPaths: [spec.endpoints.0.tlsConfig.serverName]
    options: {delimiter: ".", index: 1}
  - select: {kind: APIService, annotationSelector: cert-manager.io/inject-ca-from}
    fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
    options: {delimiter: /, index: 0}
- source: {kind: Deployment, name: apiserver, fieldPath: spec.template.spec.containers.0.ports.0.containerPort}
  targets:
  - select: {kind: Deployment, name: apiserver}
    fieldPaths: [spec.template.spec.containers.0.args.0]
    options: {delimiter: "=", index: 1}
# kubectl before 1.24 now takes --secure-port=8443 for an integer, and fails. Writing the port's name over the
# same word in the flag makes it a string again.
- source: {kind: Deployment, name: apiserver, fieldPath: spec.template.spec.containers.0.ports.0.name}
  targets:
  - select: {kind: Deployment, name: apiserver}
    fieldPaths: [spec.template.spec.containers.0.args.0]
    options: {delimiter: "-", index: 2}
