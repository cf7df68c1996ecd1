# shellcheck shell=bash
# Set-up that deploy/run.sh, tests/run.sh, .ci/run and the Dockerfile share. Source it from anywhere.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

# Prints the first of "a|b" that passes the given test.
first_that() {
    local choice
    for choice in ${2//|/ }; do
        if "$1" "$choice"; then echo "$choice" && return; fi
    done
    return 1
}

is_available() {
    [[ -n $(apt-cache show "$1" 2>/dev/null) ]]
}

# Installs what the given package lists name and the machine lacks. Without apt it only names them.
install_packages() {
    local wanted line missing=() chosen=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    wanted=$(cd "$root" && grep -hv '^#' "$@")
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install your system's equivalents of: ${wanted//$'\n'/ }" >&2
        return
    fi
    for line in $wanted; do
        first_that is_installed "$line" >/dev/null || missing+=("$line")
    done
    ((${#missing[@]})) || return 0

    echo "Installing ${missing[*]}" >&2
    if ((EUID != 0)); then
        command -v sudo >/dev/null || { echo "That needs root, and there is no sudo." >&2 && return 1; }
        apt=(sudo "${apt[@]}")
    fi
    "${apt[@]}" update
    for line in "${missing[@]}"; do
        chosen+=("$(first_that is_available "$line" || echo "${line%%|*}")")
    done
    "${apt[@]}" install --yes --no-install-recommends "${chosen[@]}" >/dev/null
}

# build FOLDER [CMAKE OPTION...] builds everything that the options enable, in $root/FOLDER.
build() {
    local folder=$root/$1 first_time=()
    if [[ ! -f $folder/CMakeCache.txt ]]; then
        if command -v ninja >/dev/null; then first_time+=(-G Ninja); fi
        if command -v ccache >/dev/null; then first_time+=(-DCMAKE_C_COMPILER_LAUNCHER=ccache); fi
    fi
    cmake -S "$root" -B "$folder" --log-level=WARNING "${first_time[@]}" "${@:2}" >/dev/null
    CCACHE_BASEDIR=$root cmake --build "$folder" --parallel "$(nproc)"
}

# Installs the given requirement lists in .venv (or in $TEST_VENV), and puts that first on PATH.
use_python() {
    local venv=${TEST_VENV:-$root/.venv} list
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    for list in "$@"; do
        "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$root/$list"
    done
    export PATH=$venv/bin:$PATH
}
