# One replica with etcd embedded, on a volume of the default StorageClass. A rollout is a short outage.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- volume.yaml
components:
- ../../components/v1
- ../../components/settings
patches:
- path: deployment.yaml
  target: {kind: Deployment, name: apiserver}
- target: {kind: Deployment, name: apiserver}
  # A subdirectory, because the server makes it private and the volume's root belongs to root.
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --embedded-etcd-dir=/data/etcd
