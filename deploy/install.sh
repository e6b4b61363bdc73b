#!/usr/bin/env bash
# `install.sh VENV EXTRA,...` installs the project into that environment, unless it is there already.
# The Makefile runs this, and explains PYTHON and TORCH_INDEX.
set -euo pipefail
venv=$1 extras=$2 least=3.15
torch=$(grep -o '^torch==[0-9.]*' constraints.txt)
export PIP_DISABLE_PIP_VERSION_CHECK=1

fail() {
  echo "error: $*" >&2
  exit 1
}

# Prints the interpreter behind a command or an environment, if it is new enough.
base_python() {
  "$1" -c "import os, sys
sys.version_info >= (${least/./, }) or sys.exit(1)
print(os.path.realpath(sys._base_executable))" 2>/dev/null
}

pip() { "$venv/bin/python" -m pip "$@"; }

# Prints a package's versions for this platform. Further arguments go to pip.
versions() { pip index versions --retries 1 --timeout 10 "$@" 2>/dev/null; }

find_python() {
  if [[ -n ${PYTHON-} ]]; then
    base_python "$PYTHON" && return
  else
    base_python python3 || base_python python$least || base_python "$venv/bin/python" && return
  fi
  fail "splitbed needs Python $least or later, but ${PYTHON:-python3} is" \
    "$("${PYTHON:-python3}" --version 2>/dev/null || echo missing); install it and run" \
    "'make run PYTHON=/path/to/python$least', or use 'docker compose up'"
}

is_usable() {
  [[ ! -e $venv/.unfinished && $(base_python "$venv/bin/python") == "$python" ]] &&
    "$venv/bin/pip" --version >/dev/null 2>&1
}

create() {
  local clear=
  if [[ -f $venv/pyvenv.cfg ]]; then  # any other folder may hold the user's files
    echo "rebuilding $venv, which is unfinished, has moved, or was made by another Python"
    clear=--clear
  fi
  "$python" -m venv $clear "$venv"
  touch "$venv/.unfinished"
}

install_torch() {
  [[ $(pip list --format freeze) == *$torch* ]] && return
  local version=${torch#torch==}
  if [[ -n ${TORCH_INDEX-} && $(uname) == Linux ]] && ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    if [[ $(versions torch --index-url "$TORCH_INDEX") == *"$version+cpu"* ]]; then
      pip install --no-deps --index-url "$TORCH_INDEX" "$torch+cpu"
      return
    fi
    echo "$TORCH_INDEX gave no CPU build of torch, so taking the ordinary one: about 5 GB with CUDA"
  fi
  # If pip cannot find even itself, the index is down, which the installation will report.
  if [[ $(versions torch) != *"$version"* ]] && versions pip >/dev/null; then
    fail "torch $version has no build for $("$python" --version) on $(uname -sm);" \
      "use 'docker compose up', or Python $least on Linux with glibc or on an Apple silicon Mac"
  fi
}

python=$(find_python)
is_usable || create

inputs=$(cat pyproject.toml constraints.txt | cksum)
missing=
for extra in ${extras//,/ }; do
  [[ $(cat "$venv/.installed-$extra" 2>/dev/null) == "$inputs" ]] || missing=yes
done
[[ -z $missing ]] && exit

install_torch
pip install --constraint constraints.txt --editable ".[$extras]"
for extra in ${extras//,/ }; do
  echo "$inputs" >"$venv/.installed-$extra"
done
rm -f "$venv/.unfinished"
