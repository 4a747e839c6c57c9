apiVersion: v1
kind: Service
metadata:
  name: dsh-a2a
spec:
  selector:
    app.kubernetes.io/name: dsh-a2a
  ports:
    - name: a2a
      port: 9900
      targetPort: a2a
