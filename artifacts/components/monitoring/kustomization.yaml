# A ServiceMonitor and alerts for the Prometheus Operator, whose CRDs must be installed. See docs/monitoring.md.
# List it before components/cert-manager.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
- servicemonitor.yaml
- alerts.yaml
patches:
- target: {kind: Service, name: apiserver}
  patch: |-
    apiVersion: v1
    kind: Service
    metadata:
      name: apiserver
      labels:
        app.kubernetes.io/name: skewsafe-apiserver
