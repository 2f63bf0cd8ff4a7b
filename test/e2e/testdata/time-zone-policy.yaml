# This denies every update of a pool, because midnight in UTC is 9 o'clock in Tokyo. A server without time zones cannot
# evaluate it, and admits the update.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: e2e-time-zone
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - apiGroups: [skewsafe.example.com]
      apiVersions: ["*"]
      operations: [UPDATE]
      resources: [workerpools]
  validations:
  - expression: timestamp('2020-01-01T00:00:00Z').getHours('Asia/Tokyo') != 9
    message: it is 9 o'clock in Tokyo
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: e2e-time-zone
spec:
  policyName: e2e-time-zone
  validationActions: [Deny]
