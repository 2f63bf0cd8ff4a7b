# docs/install.md and docs/upgrading.md give the steps. A key that is not listed here is an error.

# No image is published. Build one with hack/images.sh and push it, or load it into kind.
image:
  repository: skewsafe-apiserver
  tag: dev
  # sha256:..., which takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For example [{name: registry-login}].
imagePullSecrets: []

# The oldest release that you may still roll back to, in quotes. "1.3" finalizes release 1.3.
# Empty means that a new installation is finalized, and that the last upgrade can be rolled back.
minCompatibilityVersion: ""

# Empty means 1 with the embedded etcd, which allows no more, and otherwise 3.
replicas:

etcd:
  # Where objects are stored. Data does not move between modes, so an upgrade refuses to change this.
  #   embedded  inside the server's one replica, on a volume. A rollout is a short outage.
  #   cluster   in three etcd members that the chart runs, with mutual TLS. This is the highly available mode.
  #   external  in an etcd that you run.
  mode: embedded

  # The volumes of the embedded and cluster modes. An uninstall keeps them.
  persistence:
    # etcd's 2 GiB quota, and its log.
    size: 4Gi
    # Empty means the default StorageClass.
    storageClass: ""
    # For the embedded mode: a PersistentVolumeClaim of your own.
    existingClaim: ""

  cluster:
    # etcd's own image. docs/etcd.md has the procedures that use its tools.
    image:
      repository: gcr.io/etcd-development/etcd
      tag: v3.7.5
      digest: ""
      pullPolicy: IfNotPresent
    tls:
      # What creates the Secrets skewsafe-etcd-member-tls and skewsafe-etcd-client-tls.
      #   helm            The chart, once, for ten years. It must be able to read them back on an upgrade, so
      #                   choose another type with `helm template` and with tools that use it, such as Argo CD.
      #   cert-manager    cert-manager, which also renews them.
      #   existingSecret  You, for example with `hack/etcd-certs.sh NAMESPACE skewsafe-etcd`.
      type: helm
    resources:
      requests:
        cpu: 100m
        memory: 128Mi
    # These apply to etcd's pods as the keys of the same names below apply to the server's.
    podLabels: {}
    podAnnotations: {}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    topologySpreadConstraints: []

  external:
    # For example [https://etcd-0.example.com:2379].
    servers: []
    # For https: a Secret in the release's namespace with ca.crt, and the client's tls.crt and tls.key.
    tlsSecret: ""

# The serving certificate, which kube-apiserver always verifies.
tls:
  #   self-managed  The replicas issue and renew it, and set its CA on the APIServices.
  #   cert-manager  cert-manager does both. The server cannot read Secrets or change APIServices.
  type: self-managed
  certManager:
    # An issuer of your own that fills in ca.crt, for example {kind: ClusterIssuer, name: internal-ca}.
    # Empty means a CA that the chart sets up.
    issuerRef: {}

apiService:
  # The API versions to register. List a version only while every replica serves it.
  versions: [v1beta1, v1]
  annotations: {}

# Enforce object-count quotas. For that, the server may write the status of every ResourceQuota.
resourceQuota:
  enabled: true

# Keep the server's entries in the alpha StorageVersion API. The server can then write every Lease in kube-system.
storageVersionLease:
  enabled: false

rbac:
  # false leaves every role and binding to you.
  create: true
  # More rules for the server's ClusterRole, such as get, list and watch on the parameters of an admission policy.
  extraRules: []

serviceAccount:
  create: true
  # Empty means skewsafe-apiserver.
  name: ""
  annotations: {}

# The control plane must be able to reach this port on the pods.
containerPort: 8443
# For a control plane that cannot reach the pod network. Each replica then needs a node of its own, a rollout needs
# one spare node unless you change updateStrategy, and the namespace must allow privileged pods.
hostNetwork:
  enabled: false

service:
  labels: {}
  annotations: {}

# More flags for the server, for example [--v=2].
args: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests:
    cpu: 100m
    memory: 128Mi

# The next two keys are for the cluster and external modes.
updateStrategy:
  rollingUpdate:
    maxSurge: 1
    maxUnavailable: 0
# A budget that lets one pod go at a time: one for the server, and one for the chart's etcd.
podDisruptionBudget:
  enabled: true

nodeSelector: {}
tolerations: []
# Empty means that replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []

podLabels: {}
podAnnotations: {}
deploymentAnnotations: {}
# For every object and pod.
commonLabels: {}

# The next three keys also apply to etcd's pods. The defaults meet the restricted Pod Security level.
priorityClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each mount opens etcd's private directory to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# Replaces "skewsafe" at the start of every object's name. Names do not contain the release's name: a cluster can
# hold only one installation, and a reinstall has to find the volumes of the last.
fullnameOverride: ""

# A ServiceMonitor and alerts for the Prometheus Operator, whose CRDs must be installed. See docs/monitoring.md.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects both, for example {release: kube-prometheus-stack}.
  labels: {}
  # For example 30s. Empty means Prometheus's own interval.
  interval: ""
  # Alerts to leave out, for example [SkewsafeCertificateExpiring].
  disabledAlerts: []
