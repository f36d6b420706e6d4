apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hermes
spec:
  serviceName: hermes
  selector:
    matchLabels: {app.kubernetes.io/name: hermes}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hermes}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # Hermes ends its turns first, and the broker drains in what is left.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: broker
          image: hookwire:local
          # A native sidecar: it starts before Hermes, stops after it, and restarts on its own.
          restartPolicy: Always
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            # Hermes and its guards can start while a store is away.
            httpGet: {path: "/readyz?exclude=store", port: http}
            periodSeconds: 1
            failureThreshold: 60
          # No readiness probe: it would make the whole pod unready for one observer that is down.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # The launched plugins count too. There is no CPU limit, as throttling would make guards miss their deadlines.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The home is the ConfigMap, and all that the broker writes to is mounted inside it.
          volumeMounts:
            - {name: config, mountPath: /var/lib/hookwire, readOnly: true}
            - {name: secrets, mountPath: /var/lib/hookwire/secrets, readOnly: true}
            - {name: run, mountPath: /var/lib/hookwire/run}
            - {name: data, mountPath: /var/lib/hookwire/data}
            - {name: broker-tmp, mountPath: /tmp}

      containers:
        - name: hermes
          image: hookwire-hermes:local
          env:
            - {name: HOOKWIRE_GATEWAY_ADDRESS, value: "127.0.0.1:7440"}
            - name: HOOKWIRE_GATEWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: hookwire-tokens, key: gateway}
          envFrom:
            - secretRef: {name: hermes}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/hermes}
            - {name: hermes-tmp, mountPath: /tmp}

      volumes:
        - name: config
          configMap: {name: hookwire}
        - name: secrets
          projected:
            sources:
              - secret:
                  name: hookwire-tokens
                  items:
                    - {key: gateway, path: gateway-token}
                    - {key: guard, path: guard-token}
              - secret:
                  name: guard-tls
                  items:
                    - {key: tls.crt, path: guard.crt}
        - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: broker-tmp, emptyDir: {}}
        - {name: hermes-tmp, emptyDir: {}}

  volumeClaimTemplates:
    - metadata: {name: home}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
    # Each profile may have about 1 GiB of audit log, and as much again in its queue.
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: hermes
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: hermes}
  ports:
    - {name: metrics, port: 9464}
