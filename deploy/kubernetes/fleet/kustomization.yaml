# The base, with its audit log on NATS JetStream: each gateway's broker publishes, and two observer pods share the work.
# It needs a NATS cluster at nats:4222, and a fourth Secret. See docs/scaling.md.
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
