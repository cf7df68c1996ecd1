#!/usr/bin/env bash
# Installs what is missing, builds build/tensord, and serves.
#
#   deploy/run.sh                     serves examples/
#   deploy/run.sh --port 9000         the same, with options of `tensord serve`
#   deploy/run.sh PATH... [OPTION...] serves your models
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/setup.sh"

install_packages deploy/packages.txt
build build >&2

if (($# > 0)) && [[ $1 != -* ]]; then
    exec "$root/build/tensord" serve "$@"
fi

port=${TENSORD_PORT:-8000}
if [[ " $* " =~ \ --port[\ =]([0-9]+)\  ]]; then port=${BASH_REMATCH[1]}; fi
cat <<END

Serving examples/. From another terminal, try:

  curl localhost:$port/api/v1/models/iris/run -d '{"feeds": {"measurements": [[5.1, 3.5, 1.4, 0.2]]}}'

or open http://localhost:$port/ in a browser.

END
exec "$root/build/tensord" serve "$root/examples" "$@"
