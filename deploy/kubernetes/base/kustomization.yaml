# Needs Kubernetes 1.30, and the three Secrets that docs/deploying.md makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - hermes.yaml
  - guard.yaml

# Its name gets a hash of its content, so a change replaces Hermes's pod.
configMapGenerator:
  - name: hookwire
    files: [hookwire.yaml]
