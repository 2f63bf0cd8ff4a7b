# This file is in both components/monitoring and the Helm chart. A test keeps the two copies equal.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  groups:
  - name: skewsafe
    rules:
    # The server needs kube-apiserver to authorize a scrape. While that fails, no other alert can fire.
    - alert: SkewsafeScrapeFailing
      expr: |-
        up{job="skewsafe-apiserver"} == 0
        or absent(up{job="skewsafe-apiserver"})
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Prometheus cannot scrape skewsafe.
        description: >-
          Scrapes of {{ or $labels.pod "every replica" }} fail. The server is down, or cannot reach kube-apiserver.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafescrapefailing
    - alert: SkewsafeWritesRefused
      expr: skewsafe_host_api_blocks_writes{job="skewsafe-apiserver"} == 1
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: skewsafe refuses writes, because it cannot enforce admission.
        description: >-
          {{ $labels.pod }} cannot read {{ $labels.resource }} from kube-apiserver, and refuses some or all writes.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafewritesrefused
    - alert: SkewsafeHostAPIForbidden
      expr: skewsafe_host_api_state{job="skewsafe-apiserver", state="Forbidden"} == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: skewsafe lacks a permission.
        description: >-
          {{ $labels.pod }} may not list and watch {{ $labels.resource }}.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafehostapiforbidden
    - alert: SkewsafeHostAPIStale
      expr: skewsafe_host_api_stale_since_timestamp_seconds{job="skewsafe-apiserver"} > 0
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: skewsafe uses outdated policies.
        description: >-
          {{ $labels.pod }} receives no changes of {{ $labels.resource }} from kube-apiserver.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafehostapistale
    # Replicas disagree during a rollout that changes the storage version, which should take less than this.
    - alert: SkewsafeReplicasDisagree
      expr: |-
        max by (namespace, job, group, resource) (
          skewsafe_storage_condition{job="skewsafe-apiserver", condition="Agreed"}
        ) == 0
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: The replicas of skewsafe prefer different storage versions.
        description: >-
          The storage version of {{ $labels.resource }} cannot change until every replica prefers the same one.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafereplicasdisagree
    - alert: SkewsafeMigrationBlocked
      expr: |-
        max by (namespace, job, group, resource) (
          skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver"}
        ) > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Objects block a storage migration of skewsafe.
        description: >-
          {{ $value }} {{ $labels.resource }} must be changed or deleted before the migration can complete.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafemigrationblocked
    # A long migration that makes progress is normal.
    - alert: SkewsafeMigrationStalled
      expr: |-
        max by (namespace, job, group, resource) (
          skewsafe_storage_condition{job="skewsafe-apiserver", condition="Migrated"}
        ) == 0
        unless on (namespace, job, group, resource)
          changes(skewsafe_storage_migration_remaining_objects{job="skewsafe-apiserver"}[10m]) > 0
        unless on (namespace, job, group, resource)
          skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver"} > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A storage migration of skewsafe makes no progress.
        description: >-
          The migration of {{ $labels.resource }} is paused for lack of space in etcd, or keeps failing.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafemigrationstalled
    - alert: SkewsafeEtcdNearlyFull
      expr: |-
        max by (namespace, job) (apiserver_storage_size_bytes{job="skewsafe-apiserver"})
        / min by (namespace, job) (skewsafe_storage_etcd_quota_bytes{job="skewsafe-apiserver"})
        > 0.8
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The etcd of skewsafe is nearly full.
        description: >-
          The database takes {{ $value | humanizePercentage }} of its quota. At 100%, etcd refuses writes.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafeetcdnearlyfull
    - alert: SkewsafeCertificateExpiring
      expr: skewsafe_serving_cert_expiration_timestamp_seconds{job="skewsafe-apiserver"} - time() < 7 * 24 * 3600
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The serving certificate of skewsafe expires within 7 days.
        description: >-
          The certificate of {{ $labels.pod }} has {{ $value | humanizeDuration }} left.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafecertificateexpiring
