#!/usr/bin/env bash
# Installs what is missing, builds the fuzz targets with Clang, and runs them. --help lists the options.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../../deploy/setup.sh"

install_packages deploy/packages.txt tests/packages.txt tests/fuzz/packages.txt
use_python tests/requirements.txt
CC=clang build build-fuzz -DTD_FUZZ=ON -DTD_SANITIZE=address,undefined
PYTHONPATH=$root exec python -m tests.fuzz "$@"
