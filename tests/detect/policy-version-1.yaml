# Every key of version 1. Later releases must read this file as it is: never change it.
version: 1
fold: 5m
builtin_profiles: false
deny:
  sha256: [dddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddddd]
  kernels: ["*_search"]
defaults:
  rules:
    multiple-contexts: {per_process: 2, per_container: 8}
    unexpected-process: {severity: critical}
    late-context: {after: 1h30m}
    context-burst: {count: 50, window: 2m}
    unknown-module: on
    unverified-module: {enabled: false}
    denied-module: on
    direct-driver-client: on
    cross-process-access: on
    privileged-control: on
    mig-violation: on
    unassigned-gpu: on
    device-mknod: on
    hook-untrusted-code: on
    hook-escape: on
    driver-probing: {count: 500, window: 30s}
    memory-sweep: {count: 8, window: 20s, min_size: 16MiB}
    bulk-readback: {bytes: 8GiB, window: 1m}
    gpu-memory-errors: {count: 2, window: 1h}
    gpu-fault: on
    events-lost: on
    blind-spot: off
  exceptions:
    - rule: privileged-control
      namespace: perf
      image: nvcr.io/nvidia/*
      pod: profile-*
      executable: /usr/bin/*
      script: bench.py
      evidence: {privilege: [profiler, register]}
      reason: The performance team profiles.
profiles:
  - name: training
    match:
      image: ml/train:*
      namespace: [ml, research]
      pod: train-*
      executable: /usr/bin/python3*
      script: train.py
    serves_others: true
    executables: [/usr/bin/python3.11]
    scripts: [train.py]
    modules:
      sha256: [aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa]
      files: [/usr/lib/*.so*]
      classes: [jit, shipped, other]
    rules:
      multiple-contexts: {per_process: 3}
    exceptions:
      - rule: [late-context, out-of-*]
custom_rules:
  - name: out-of-memory
    filter: status == NV_ERR_NO_MEMORY
    match: {namespace: ml}
    count: 10
    window: 30s
    per: process
    severity: warning
    message: A job keeps running out of GPU memory.
