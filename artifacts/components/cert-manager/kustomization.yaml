# cert-manager issues the serving certificate and sets the CA bundle, so the server may change no Secret or APIService.
# List it after components/v1 and components/monitoring.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- certificates.yaml
patches:
- target: {kind: APIService}
  patch: |-
    apiVersion: apiregistration.k8s.io/v1
    kind: APIService
    metadata:
      name: any
      annotations:
        cert-manager.io/inject-ca-from: skewsafe/apiserver
- target: {name: "apiserver-tls|skewsafe:serving-cert"}
  patch: |-
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata:
      name: any
- target: {kind: ServiceMonitor}
  patch: |-
    - op: replace
      path: /spec/endpoints/0/tlsConfig/ca/secret/name
      value: apiserver-issued-tls
- target: {kind: Deployment, name: apiserver}
  patch: |-
    - op: test
      path: /spec/template/spec/containers/0/args/1
      value: --serving-cert-secret=$(POD_NAMESPACE)/apiserver-tls
    - op: replace
      path: /spec/template/spec/containers/0/args/1
      value: --tls-cert-file=/tls/tls.crt
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --tls-private-key-file=/tls/tls.key
- target: {kind: Deployment, name: apiserver}
  patch: |-
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: apiserver
    spec:
      template:
        spec:
          containers:
          - name: apiserver
            volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
          - name: tls
            secret:
              secretName: apiserver-issued-tls
