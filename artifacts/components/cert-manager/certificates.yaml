apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: apiserver-root
  namespace: skewsafe
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: apiserver-ca
  namespace: skewsafe
spec:
  isCA: true
  commonName: skewsafe-apiserver-ca
  secretName: apiserver-ca
  duration: 87600h
  # With the same key, a renewed CA still verifies the certificates that are still in use.
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: apiserver-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: apiserver-ca
  namespace: skewsafe
spec:
  ca:
    secretName: apiserver-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  secretName: apiserver-issued-tls
  dnsNames: [apiserver.skewsafe.svc]
  usages: [digital signature, key encipherment, server auth]
  issuerRef:
    name: apiserver-ca
