#!/bin/sh
# make_venv.sh FOLDER: makes an environment there with a Python that ttnn is built for.
set -eu
"$1/bin/python" -m pip --version > /dev/null 2>&1 && exit
pyenv_root=$(pyenv root 2> /dev/null || true)
for version in 3.12 3.10; do
    for python in "python$version" "$pyenv_root/versions/$version".*/bin/python; do
        # A pyenv shim is on the PATH even where its version is not selected, so each one is tried.
        "$python" -m venv --clear "$1" 2> /dev/null && exit
    done
done
if ! command -v micromamba > /dev/null; then
    echo "ttnn needs Python 3.12 or 3.10. Put one on the PATH, or install micromamba." >&2
    exit 1
fi
rm -rf "$1"
micromamba create --yes --quiet --prefix "$PWD/$1" --channel conda-forge python=3.12 pip
