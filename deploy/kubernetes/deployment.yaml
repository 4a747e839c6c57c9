apiVersion: apps/v1
kind: Deployment
metadata:
  name: dsh-a2a
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: dsh-a2a
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dsh-a2a
    spec:
      terminationGracePeriodSeconds: 65 # preStop, shutdownGraceMs and 30 s
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false # which procMount requires
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or every start would change the mode of each file in the home
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dsh-a2a
      containers:
        - name: server
          image: dsh-a2a
          args: [serve]
          env:
            - name: DSH_A2A_CONFIG
              value: /etc/dsh-a2a/config.yaml
            - name: DSH_A2A_CACHE
              value: /var/cache/dsh-a2a
          ports:
            - name: a2a
              containerPort: 9900
            - name: metrics
              containerPort: 9903
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            # These three let the server build a jail.
            procMount: Unmasked
            seccompProfile:
              type: Localhost
              localhostProfile: dsh-a2a.json
            appArmorProfile:
              type: Unconfined
          resources:
            requests:
              cpu: "1"
              memory: 4Gi
            limits:
              memory: 4Gi # the jails together get half of it
          startupProbe:
            httpGet:
              path: /readyz
              port: a2a
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300 # a migration may take ten minutes
          readinessProbe:
            httpGet:
              path: /readyz
              port: a2a
            periodSeconds: 5
            timeoutSeconds: 3
          # Not /readyz, since a restart does not bring the database back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: a2a
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep:
                seconds: 5 # until the Service has stopped sending new requests here
          volumeMounts:
            - name: home
              mountPath: /var/lib/dsh-a2a
            - name: credentials
              mountPath: /var/lib/dsh-a2a/credentials.d
              readOnly: true
            - name: config
              mountPath: /etc/dsh-a2a
              readOnly: true
            - name: cache
              mountPath: /var/cache/dsh-a2a
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: home
          persistentVolumeClaim:
            claimName: dsh-a2a-home
        - name: credentials
          secret:
            secretName: dsh-a2a
            defaultMode: 0440
        - name: config
          configMap:
            name: dsh-a2a
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dsh-a2a
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dsh-a2a
