# The home, which all replicas share. Its storage class must support flock across nodes, and idmapped mounts.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dsh-a2a-home
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
