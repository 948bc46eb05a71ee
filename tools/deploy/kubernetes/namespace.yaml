apiVersion: v1
kind: Namespace
metadata:
  name: nvtap
  labels:
    # No lower level admits hostPID, host paths or CAP_BPF. The container itself is not privileged.
    pod-security.kubernetes.io/enforce: privileged
