#!/bin/sh
# quorate: the Deno runtime and the program follow this script. They are unpacked once, then run.
fail() {
  echo "error: $1" >&2
  exit 1
}

# Only this user may be able to change what we run: the folder must be ours, and closed to others.
private() {
  [ -d "$1" ] && [ ! -h "$1" ] && [ -O "$1" ]
}

unpack() (
  PATH=/usr/bin:/bin:$PATH
  umask 077
  mkdir -p "$1" && private "$1" && chmod 700 "$1" || exit 1
  if [ ! -x "$1/@RUNTIME_ID@/quorate" ]; then
    work=$(mktemp -d "$1/unpack.XXXXXX") || exit 1
    trap 'rm -rf "$work"' EXIT
    tail -c +@RUNTIME_START@ "$2" | gzip -dc >"$work/quorate" && chmod 700 "$work/quorate" &&
      "$work/quorate" --version >/dev/null && sync "$work/quorate" &&
      mkdir -p "$1/@RUNTIME_ID@" && mv -f "$work/quorate" "$1/@RUNTIME_ID@/quorate" || exit 1
    rm -rf "$work"
  fi
  work=$(mktemp "$1/unpack.XXXXXX") || exit 1
  trap 'rm -f "$work"' EXIT
  tail -c +@PROGRAM_START@ "$2" | head -c @PROGRAM_BYTES@ | gzip -dc >"$work" && sync "$work" &&
    mv -f "$work" "$1/@PROGRAM_ID@.js"
)

ready() {
  private "$1" && [ -x "$1/@RUNTIME_ID@/quorate" ] && [ -s "$1/@PROGRAM_ID@.js" ]
}

try() {
  case $1 in /*) ;; *) return 1 ;; esac
  quorate_home=$1
  ready "$1" || { unpack "$1" "$quorate_file" 2>/dev/null && ready "$1"; }
}

quorate_file=$0
if [ -n "${QUORATE_CACHE_DIR-}" ]; then
  try "$QUORATE_CACHE_DIR/runtime" ||
    fail "cannot unpack into QUORATE_CACHE_DIR; it must be an absolute path that this user owns, with 150 MB free, and not mounted noexec"
else
  try "${CACHE_DIRECTORY:+$CACHE_DIRECTORY/runtime}" ||
    { [ -O "${XDG_CACHE_HOME-}" ] && try "$XDG_CACHE_HOME/quorate"; } ||
    { [ -O "${HOME-}" ] && try "$HOME/.cache/quorate"; } ||
    try "/var/tmp/quorate-$(PATH=/usr/bin:/bin:$PATH id -u)" ||
    try "/tmp/quorate-$(PATH=/usr/bin:/bin:$PATH id -u)" ||
    fail "found no folder that is both writable and executable; set QUORATE_CACHE_DIR to one with 150 MB free"
fi

# Settings meant for other Deno or Node.js programs must not steer this one. CMD gets them back.
case $(export -p) in *" DENO_"* | *" NODE_"*)
  for name in $(export -p | PATH=/usr/bin:/bin:$PATH sed -nE 's/^(export|declare -x) ((DENO|NODE)_[A-Za-z0-9_]*)=.*/\2/p'); do
    eval "[ -z \"\${$name+set}\" ] || export QUORATE_SET_ASIDE_$name=\"\$$name\""
    unset "$name"
  done
  ;;
esac
export QUORATE_LAUNCHED=1 DENO_DIR="$quorate_home/cache" DENO_NO_UPDATE_CHECK=1 DENO_NO_PACKAGE_JSON=1
exec "$quorate_home/@RUNTIME_ID@/quorate" run --no-config --no-lock --no-remote --no-npm --no-prompt --quiet @RUNTIME_FLAGS@ \
  "$quorate_home/@PROGRAM_ID@.js" "$@"
