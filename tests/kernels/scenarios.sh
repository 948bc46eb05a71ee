#!/bin/sh
# The capture tests' scenarios that need no partner. Takes the program, and an empty folder.
set -e
for name in one odd-requests true-inodes payloads unreadable nested-pointers workload-data \
  identity maps compat; do
  "$1" "$name" "$2"
done
