# shellcheck shell=bash
# Sourced by each launcher, to read its command line:
#
#   LAUNCHER [--dry-run] [OPTION ...] -- CARDIE_ARGUMENT ...
#
# It leaves the two lists in `options` and `cardie_args`, and the checkout's path in `root`.

set -eo pipefail # Not -u, under which macOS's bash 3.2 rejects an empty array.

fail() {
  echo "error: $*" >&2
  exit 2
}

# Prints the arguments as one line, from which any POSIX shell reads the same words back.
quote() {
  local word line='' apostrophe="'\"'\"'"
  for word; do
    [[ $word =~ ^[[:alnum:]_@%+=:,./-]+$ ]] || word="'${word//\'/$apostrophe}'"
    line+=" $word"
  done
  printf '%s\n' "${line# }"
}

# Runs a command or, under --dry-run, prints it.
run() {
  if [[ $dry_run ]]; then
    quote "$@"
  else
    command -v "$1" > /dev/null || fail "$1 is not on PATH: install it, or try --dry-run."
    "$@"
  fi
}

# For the launchers whose scheduler starts a preempted job's command again.
refuse_overwrite() {
  local arg
  for arg in "${cardie_args[@]}"; do
    [[ ! $arg =~ ^--?overwrite(=|$) ]] ||
      fail "--overwrite would discard the progress at every restart: use a new --workdir."
  done
}

dry_run=''
options=()
while [[ $# -gt 0 && $1 != -- ]]; do
  case $1 in
    --dry-run) dry_run=1 ;;
    -h | --help) sed -n '2,/^$/s/^# \{0,1\}//p' "$0" && exit ;;
    *) options+=("$1") ;;
  esac
  shift
done
cardie_args=("${@:2}")
[[ ${#cardie_args[@]} -gt 0 ]] || fail "Put cardie's arguments after --, as in -- --config=audit."
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
export root
