# Unit tests for "promtool test rules". Each check names every alert that has fired up to its time.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
- name: a healthy server, on a host that lacks an API
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_host_api_state{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies", state="Native"}
    values: 1x60
  - series: skewsafe_host_api_state{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="mutatingadmissionpolicies", state="Absent"}
    values: 1x60
  - series: skewsafe_host_api_blocks_writes{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies"}
    values: 0x60
  - series: skewsafe_host_api_stale_since_timestamp_seconds{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies"}
    values: 0x60
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Agreed"}
    values: 1x60
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Migrated"}
    values: 1x60
  - series: skewsafe_storage_migration_remaining_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 0x60
  - series: skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 0x60
  - series: apiserver_storage_size_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 790x60
  - series: skewsafe_storage_etcd_quota_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1000x60
  - series: skewsafe_serving_cert_expiration_timestamp_seconds{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 700000x60
  promql_expr_test:
  - expr: &fired group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[2h]))
    eval_time: 1h
    exp_samples: []

- name: a rollout of 15 minutes that changes the storage version, and then a long migration
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x14 0 stale
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Agreed"}
    values: 1x1 0x12 stale
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="b"}
    values: _ 0 1x88
  - series: skewsafe_host_api_blocks_writes{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="validatingadmissionpolicies"}
    values: _x2 1 0x87
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="workerpools", condition="Agreed"}
    values: _x2 0x13 1x74
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="workerpools", condition="Migrated"}
    values: _x2 1x13 0x59 1x14
  - series: skewsafe_storage_migration_remaining_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="workerpools"}
    values: _x2 0x13 720000-12000x59 0x14
  - series: skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="workerpools"}
    values: _x2 0x88
  promql_expr_test:
  - expr: *fired
    eval_time: 90m
    exp_samples: []

- name: a rollout of the only replica, and a restart of kube-apiserver
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x9 stale
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="b"}
    values: _x14 0 1x14 0x2 1x27
  - series: skewsafe_host_api_stale_since_timestamp_seconds{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="validatingadmissionpolicies"}
    values: _x15 0x14 _x3 1800 0x26
  promql_expr_test:
  - expr: *fired
    eval_time: 1h
    exp_samples: []

- name: scrapes fail
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x4 0x55
  promql_expr_test:
  - expr: *fired
    eval_time: 14m
    exp_samples: []
  - expr: *fired
    eval_time: 15m
    exp_samples: [{labels: '{alertname="SkewsafeScrapeFailing"}', value: 1}]

- name: Prometheus has no target
  interval: 1m
  input_series:
  - series: up{job="apiserver"}
    values: 1x60
  promql_expr_test:
  - expr: *fired
    eval_time: 9m
    exp_samples: []
  - expr: *fired
    eval_time: 10m
    exp_samples: [{labels: '{alertname="SkewsafeScrapeFailing"}', value: 1}]

- name: policies are forbidden
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_host_api_state{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies", state="Forbidden"}
    values: 1x60
  - series: skewsafe_host_api_blocks_writes{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies"}
    values: 1x60
  promql_expr_test:
  - expr: *fired
    eval_time: 4m
    exp_samples: []
  - expr: *fired
    eval_time: 5m
    exp_samples: [{labels: '{alertname="SkewsafeHostAPIForbidden"}', value: 1}, {labels: '{alertname="SkewsafeWritesRefused"}', value: 1}]

- name: policies are stale
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_host_api_stale_since_timestamp_seconds{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="validatingadmissionpolicies"}
    values: 0x4 300x55
  promql_expr_test:
  - expr: *fired
    eval_time: 14m
    exp_samples: []
  - expr: *fired
    eval_time: 15m
    exp_samples: [{labels: '{alertname="SkewsafeHostAPIStale"}', value: 1}]

- name: replicas disagree, though a pod is replaced meanwhile
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Agreed"}
    values: 0x19 stale
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="b", resource="workerpools", condition="Agreed"}
    values: _x15 0x45
  promql_expr_test:
  - expr: *fired
    eval_time: 29m
    exp_samples: []
  - expr: *fired
    eval_time: 30m
    exp_samples: [{labels: '{alertname="SkewsafeReplicasDisagree"}', value: 1}]

- name: objects block a migration
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Migrated"}
    values: 0x60
  - series: skewsafe_storage_migration_remaining_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 0x60
  - series: skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 3x60
  promql_expr_test:
  - expr: *fired
    eval_time: 14m
    exp_samples: []
  - expr: *fired
    eval_time: 15m
    exp_samples: [{labels: '{alertname="SkewsafeMigrationBlocked"}', value: 1}]
  - expr: *fired
    eval_time: 1h
    exp_samples: [{labels: '{alertname="SkewsafeMigrationBlocked"}', value: 1}]

- name: a migration stops after 10 minutes
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_storage_condition{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools", condition="Migrated"}
    values: 0x60
  - series: skewsafe_storage_migration_remaining_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 2000-100x10 1000x50
  - series: skewsafe_storage_migration_blocked_objects{job="skewsafe-apiserver", namespace="skewsafe", pod="a", resource="workerpools"}
    values: 0x60
  promql_expr_test:
  - expr: *fired
    eval_time: 30m
    exp_samples: []
  - expr: *fired
    eval_time: 36m
    exp_samples: [{labels: '{alertname="SkewsafeMigrationStalled"}', value: 1}]

- name: etcd fills
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: apiserver_storage_size_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 700x4 850x55
  - series: skewsafe_storage_etcd_quota_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1000x60
  promql_expr_test:
  - expr: *fired
    eval_time: 14m
    exp_samples: []
  - expr: *fired
    eval_time: 15m
    exp_samples: [{labels: '{alertname="SkewsafeEtcdNearlyFull"}', value: 1}]
  alert_rule_test:
  - alertname: SkewsafeEtcdNearlyFull
    eval_time: 15m
    exp_alerts:
    - exp_labels: {job: skewsafe-apiserver, namespace: skewsafe, severity: warning}
      exp_annotations:
        summary: The etcd of skewsafe is nearly full.
        description: The database takes 85% of its quota. At 100%, etcd refuses writes.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafeetcdnearlyfull

- name: etcd has no quota
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: apiserver_storage_size_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 9e9x60
  - series: skewsafe_storage_etcd_quota_bytes{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf +Inf
  promql_expr_test:
  - expr: *fired
    eval_time: 15m
    exp_samples: []

- name: the certificate expires in 7 days and 10 minutes
  interval: 1m
  input_series:
  - series: up{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 1x60
  - series: skewsafe_serving_cert_expiration_timestamp_seconds{job="skewsafe-apiserver", namespace="skewsafe", pod="a"}
    values: 605400x60
  promql_expr_test:
  - expr: *fired
    eval_time: 25m
    exp_samples: []
  - expr: *fired
    eval_time: 26m
    exp_samples: [{labels: '{alertname="SkewsafeCertificateExpiring"}', value: 1}]
  alert_rule_test:
  - alertname: SkewsafeCertificateExpiring
    eval_time: 30m
    exp_alerts:
    - exp_labels: {job: skewsafe-apiserver, namespace: skewsafe, severity: warning, pod: a}
      exp_annotations:
        summary: The serving certificate of skewsafe expires within 7 days.
        description: The certificate of a has 6d 23h 40m 0s left.
        runbook_url: https://github.com/skewsafe/skewsafe/blob/main/docs/troubleshooting.md#skewsafecertificateexpiring
