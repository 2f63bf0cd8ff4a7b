# For the ha overlay: cert-manager issues etcd's certificates, in place of hack/etcd-certs.sh.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- certificates.yaml
