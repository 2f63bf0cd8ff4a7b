apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: etcd-root
  namespace: skewsafe
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: etcd-ca
  namespace: skewsafe
spec:
  isCA: true
  commonName: skewsafe-etcd-ca
  secretName: etcd-ca
  duration: 87600h
  # With the same key, a renewed CA still verifies the certificates that are still in use.
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: etcd-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: etcd-ca
  namespace: skewsafe
spec:
  ca:
    secretName: etcd-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: etcd-member
  namespace: skewsafe
spec:
  secretName: etcd-member-tls
  commonName: etcd-member
  dnsNames: [etcd-0.etcd, etcd-1.etcd, etcd-2.etcd]
  usages: [digital signature, key encipherment, server auth, client auth]
  issuerRef:
    name: etcd-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: etcd-client
  namespace: skewsafe
spec:
  secretName: etcd-client-tls
  commonName: etcd-client
  usages: [digital signature, key encipherment, client auth]
  issuerRef:
    name: etcd-ca
