# Every key is optional; policy.md in nvtap's manual lists them. Check a change with
#   nvtap detect --check --policy FILE
version: 1
profiles: []
