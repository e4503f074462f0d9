# Sourced by scripts/run and scripts/test.

# prepare_environment FOLDER [PIP ARGUMENTS]: keep a virtual environment in which this checkout is installed.
# Call it from the top of the checkout. It installs again only when the requirements or the checkout's place change.
prepare_environment() {
    local folder=$1 python=${PYTHON:-python3} wanted
    shift
    wanted=$({ pwd; cat setup.cfg scripts/requirements-dev.txt; } | cksum)
    [ "$(cat "$folder/installed" 2>/dev/null)" = "$wanted" ] && return
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "error: onnxtools needs Python 3.11 or newer. Set PYTHON to one, as in PYTHON=python3.13." >&2
        return 2
    fi
    echo "Installing onnxtools into $folder ..." >&2
    "$python" -m venv --clear "$folder"
    local install=("$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@")
    # onnxsim and pygraphviz have no wheel for some platforms, and only --simplify and the pictures need them.
    if ! "${install[@]}" --only-binary onnxsim,pygraphviz --editable ".[all]" >&2; then
        echo "Trying again without onnxsim and pygraphviz ..." >&2
        "${install[@]}" --editable ".[runtime]" >&2
    fi
    echo "$wanted" >"$folder/installed"
}
