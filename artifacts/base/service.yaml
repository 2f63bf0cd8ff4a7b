apiVersion: v1
kind: Service
metadata:
  name: apiserver
  namespace: skewsafe
spec:
  selector:
    app.kubernetes.io/name: skewsafe-apiserver
  ports:
  - name: https
    port: 443
    targetPort: secure
