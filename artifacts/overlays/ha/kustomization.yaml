# Three replicas on a three-member etcd with mutual TLS. The API keeps serving during a rollout.
# The pods wait for etcd's Secrets: run hack/etcd-certs.sh, or add components/cert-manager-etcd.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- etcd.yaml
- disruption-budgets.yaml
components:
- ../../components/v1
- ../../components/settings
patches:
- path: deployment.yaml
  target: {kind: Deployment, name: apiserver}
- target: {kind: Deployment, name: apiserver}
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --etcd-servers=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --etcd-cafile=/etcd-tls/ca.crt
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --etcd-certfile=/etcd-tls/tls.crt
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --etcd-keyfile=/etcd-tls/tls.key
    # A replica that is told to stop keeps serving until every node has taken it out of the Service.
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --shutdown-delay-duration=10s
    # Meanwhile it closes the host's connections one by one, which HTTP/2 cannot do without failing writes.
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --disable-http2-serving
