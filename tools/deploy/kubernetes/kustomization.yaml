apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nvtap
resources:
  - namespace.yaml
  - daemonset.yaml
  - network-policy.yaml
# The ConfigMap's name follows its contents, so a new policy rolls the pods.
configMapGenerator:
  - name: nvtap-policy
    files: [policy.yaml]
# Name the image that you built from the Containerfile.
images:
  - name: nvtap
    newName: registry.example/nvtap
    newTag: 0.1.0
