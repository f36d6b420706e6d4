apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: observers
spec:
  # A StatefulSet never runs two pods with one ordinal, so no share has two readers.
  replicas: 2
  serviceName: observers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: observers}
  template:
    metadata:
      labels: {app.kubernetes.io/name: observers}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: broker
          image: hookwire:local
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: hookwire-nats, key: password}
          ports:
            - {name: http, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /var/lib/hookwire, readOnly: true}
            - {name: run, mountPath: /var/lib/hookwire/run}
            - {name: data, mountPath: /var/lib/hookwire/data}
      volumes:
        - name: config
          configMap: {name: hookwire-observers}
        - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
  # For the audit log itself. The queues, and each reader's place in them, are on NATS.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: observers
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: observers}
  ports:
    - {name: metrics, port: 9464}
