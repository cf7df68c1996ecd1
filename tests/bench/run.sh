#!/usr/bin/env bash
# Installs what is missing, builds, and compares tensord with its peers. --help lists the options.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../../deploy/setup.sh"

{
    install_packages deploy/packages.txt tests/packages.txt tests/packages-full.txt tests/bench/packages.txt
    use_python tests/bench/requirements.txt
    build build
} >&2
PYTHONPATH=$root exec python -m tests.bench "$@"
