apiVersion: apps/v1
kind: Deployment
metadata:
  name: guard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: guard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: guard}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: guard}
      containers:
        - name: guard
          image: hookwire-guard:local
          env:
            - {name: HOOKWIRE_TLS_CERT, value: /etc/guard/tls.crt}
            - {name: HOOKWIRE_TLS_KEY, value: /etc/guard/tls.key}
            - name: HOOKWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: hookwire-tokens, key: guard}
          ports:
            - {name: grpc, containerPort: 7450}
          # The kubelet's gRPC probe does not speak TLS.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: grpc}
          # A broker drains a pod once the name no longer leads to it. It looks every 5 s, and the cluster's DNS may
          # give the old answer for 30 s.
          lifecycle:
            preStop:
              sleep: {seconds: 40}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/guard, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: guard-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: guard
spec:
  # Headless, because each address of the name is a replica. A cluster IP would look like one.
  clusterIP: None
  selector: {app.kubernetes.io/name: guard}
  ports:
    - {name: grpc, port: 7450}
---
# With no replica left, every guarded tool is blocked.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: guard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: guard}
