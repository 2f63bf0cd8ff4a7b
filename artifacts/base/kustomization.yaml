# What every installation needs. An overlay adds storage, and ends with components/settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- serviceaccount.yaml
- rbac.yaml
- user-roles.yaml
- serving-cert.yaml
- store-identity.yaml
- service.yaml
- deployment.yaml
- apiservice.yaml
