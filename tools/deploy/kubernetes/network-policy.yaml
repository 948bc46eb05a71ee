# The metrics name every tenant, so only Prometheus's namespace may fetch them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nvtap
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: nvtap
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
