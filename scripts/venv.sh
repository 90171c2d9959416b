# Sourced. Makes .venv in the checkout, installs the project with the given extras once, and puts it on PATH.
use_venv() {
    local root=$1 extras=${2:-} python
    local stamp="$root/.venv/installed-${extras:-main}"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        for python in python3 python3.13 python3.12 python3.11 ""; do
            if [ -z "$python" ]; then
                echo "torch-bisector needs Python 3.11 or newer on PATH." >&2
                exit 3
            fi
            "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
        done
        echo "Installing torch-bisector into $root/.venv" >&2
        [ -x "$root/.venv/bin/pip" ] || "$python" -m venv "$root/.venv" >&2
        "$root/.venv/bin/python" -m pip install --quiet --editable "$root${extras:+[$extras]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$root/.venv/bin:$PATH"
}
