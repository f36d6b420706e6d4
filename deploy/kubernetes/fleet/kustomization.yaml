# The base, with its audit log on NATS JetStream: each gateway's broker publishes, and two observer pods share the work.
# It needs a NATS cluster at nats:4222, and two more Secrets. See docs/scaling.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - observers.yaml

configMapGenerator:
  - name: hookwire
    behavior: replace
    files: [hookwire.yaml]
  - name: hookwire-observers
    files: [hookwire.yaml=observers.hookwire.yaml]

replicas:
  - {name: hermes, count: 3}

patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: hermes}
      spec:
        template:
          spec:
            initContainers:
              - name: broker
                env:
                  - name: NATS_PASSWORD
                    valueFrom:
                      secretKeyRef: {name: hookwire-nats, key: password}
            # A chat platform gives each bot token one connection, so each pod has its own secrets and none in common.
            containers:
              - name: hermes
                envFrom: null
                env:
                  - name: POD_NAME
                    valueFrom:
                      fieldRef: {fieldPath: metadata.name}
                volumeMounts:
                  # Hermes reads this file after its own `.env`.
                  - {name: gateway-secrets, mountPath: /etc/hermes/.env, subPathExpr: $(POD_NAME).env, readOnly: true}
            volumes:
              - name: gateway-secrets
                secret: {secretName: hermes-gateways}
