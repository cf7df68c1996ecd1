#!/bin/sh
# Runs the kernel tests for instruction sets that this machine may lack:
#   neon        cross-compiled for aarch64, under qemu-user
#   portable16  the 16-lane tiles, tails and shuffles of AVX-512, on the compiler's generic vectors
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
[ $# -gt 0 ] || set -- neon portable16
for set in "$@"; do
    mkdir -p "$root/build/cross/$set"
    make -s -j"$(nproc)" -C "$root/build/cross/$set" -f "$root/tests/cross/Makefile" ROOT="$root" SET="$set"
done
