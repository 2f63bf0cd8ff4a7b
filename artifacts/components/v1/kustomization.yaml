# Registers v1. Include it only while every replica serves v1: an upgrade from API release 1.0 adds it after the
# rollout, and a rollback deletes it before. A 404 from an older replica tells the garbage collector that an owner is gone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- apiservice.yaml
