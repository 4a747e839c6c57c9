# Replicas on PostgreSQL. docs/how-to/containers.md says what the cluster must provide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - service.yaml
  - volume.yaml

images:
  - name: dsh-a2a
    newName: registry.example.com/dsh-a2a
    newTag: "0.1.0"

configMapGenerator:
  - name: dsh-a2a
    files:
      - config.yaml
    options:
      # The replicas apply an edit as they run. A new name would restart them.
      disableNameSuffixHash: true
