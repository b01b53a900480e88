#!/bin/sh
# quorate: the program and the Deno runtime follow this script. They are unpacked once, then run.
# The braces make a file that was cut short here a syntax error. Variables have a prefix, since CMD inherits ours.
{
  fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
  }

  # Prints a folder's real path if it is ours and only we, or the owner of /, can change it or anything above it.
  trusted() {
    PATH=/usr/bin:/bin:$PATH
    [ ! -h "$1" ] && cd -P "$1" && [ -O . ] && [ ! -k . ] || return 1
    above=$PWD
    set --
    while [ -n "$above" ]; do
      set -- "$@" "$above"
      above=${above%/*}
    done
    set -- $(stat -c '%u %A' / "$@")
    root=$1 us=${3:?}
    while [ $# -gt 0 ]; do
      case $1 in "$root" | "$us") ;; *) return 1 ;; esac
      case $2 in d????????[tT] | d????-??-?) ;; *) return 1 ;; esac
      shift 2
    done
    printf '%s\n' "$PWD"
  }

  # A cleaner of old temporary files takes single pieces, and a disk can cut one short. The runtime is too large to sum.
  whole_runtime() { [ -x "$1/@RUNTIME_ID@/quorate" ] && [ "$(stat -c %s "$1/@RUNTIME_ID@/quorate")" = @RUNTIME_SIZE@ ]; }
  whole() (
    PATH=/usr/bin:/bin:$PATH
    whole_runtime "$1" && cd "$1/@PROGRAM_ID@" || exit 1
    total=0
    for word in $(cksum ./*.js); do
      case $word in ./*) ;; *) total=$(((total + word) % 1000000007)) ;; esac
    done
    [ $total = @PROGRAM_SUM@ ]
  )
  ready() { quorate_home=$(trusted "$1" 2>/dev/null) && whole "$quorate_home" 2>/dev/null; }

  # Arguments: ulimit's flag, its value now, and the least with which the runtime starts.
  allow() {
    [ "$2" = unlimited ] || [ "$2" -ge "$3" ] || ulimit -S "$1" "$3" 2>/dev/null ||
      fail "\"ulimit $1\" is $2, and quorate needs $3 to start; raise that limit, or $4 in a systemd unit"
  }

  # Arguments: four limits, and the current folder unless that has been deleted.
  fit_in() {
    # The runtime reserves this address space, and uses next to none of it. With 48 GiB, one start in 17 crashed.
    allow -v "$1" 75497472 LimitAS
    allow -d "$2" 1048576 LimitDATA
    allow -s "$3" 2048 LimitSTACK
    allow -n "$4" 64 LimitNOFILE
    [ $# -gt 4 ] && return
    # Under / a relative path would come to mean another file. Under /proc it means none.
    echo "warning: the current folder has been deleted, so relative paths will not work" >&2
    cd /proc 2>/dev/null || fail "there is no /proc; change to another folder"
  }

  part() { tail -c "+$1" <"$quorate_file" | head -c "$2" | gzip -dc; }
  hashes_to() { case $(sha256sum) in "$1"*) ;; *) return 1 ;; esac }

  # Arguments: start, length, ID. Returns 2 when the fault is in our file, and not in the folder.
  extract() {
    part "$1" "$2" >"$work" && hashes_to "$3" <"$work" && sync "$work" && mkdir -p "$home/$3" && return
    part "$1" "$2" | hashes_to "$3" || return 2
    return 1
  }

  # Exits 1 if the folder will not do, 2 if our file is damaged, and 3 if the runtime does not run on this machine.
  unpack() (
    PATH=/usr/bin:/bin:$PATH
    unset GZIP
    umask 077
    mkdir -p "$1" && home=$(trusted "$1") || exit 1
    # The lock only saves first runs from repeating each other's work: every step is atomic without it.
    exec 9<"$home"
    flock -w 60 9
    ready "$1" && exit
    work=$(mktemp "$home/unpack.XXXXXX") || exit 1
    trap 'rm -f "$work"' EXIT
    trap 'exit 130' INT TERM HUP
    # A week's grace spares a version that is being started right now. One that is running needs its files no more.
    find "$home" -mindepth 1 -maxdepth 1 ! -name @RUNTIME_ID@ ! -name @PROGRAM_ID@ \
      \( -name '@ANY_ID@' -mtime +7 -o -name 'unpack.??????' -mmin +60 \) -exec rm -rf {} +
    chmod 700 "$work" && [ -x "$work" ] || exit 1
    if ! whole_runtime "$home"; then
      extract @RUNTIME_START@ @RUNTIME_BYTES@ @RUNTIME_ID@ || exit
      "$work" --version >/dev/null || exit 3
      mv -f "$work" "$home/@RUNTIME_ID@/quorate" && work=$(mktemp "$home/unpack.XXXXXX") || exit 1
    fi
    extract @PROGRAM_START@ @PROGRAM_BYTES@ @PROGRAM_ID@ || exit
    DENO_DIR="$home/@PROGRAM_ID@/cache" DENO_NO_UPDATE_CHECK=1 DENO_NO_PACKAGE_JSON=1 \
      "$home/@RUNTIME_ID@/quorate" run --no-config --no-lock --no-code-cache --allow-all --ext=js \
      "$work" "$home/@PROGRAM_ID@" >/dev/null || exit 1
  )

  try() {
    case $1 in /*) ;; *) return 1 ;; esac
    ready "$1" && return
    unpack "$1" 2>/dev/null
    case $? in
      0) ready "$1" ;;
      2) fail "this file is damaged or cut short, or gzip is missing; copy it again and compare its checksum" ;;
      3) fail "this file does not run here; it needs Linux on @ARCHITECTURE@, glibc 2.27 or later, and libgcc" ;;
      130) exit 130 ;;
      *) return 1 ;;
    esac
  }

  # Settings meant for other Deno or Node.js programs must not steer this one. CMD gets them back.
  case $(export -p) in *" DENO_"* | *" NODE_"* | *" OTEL_DENO"* | *" SSLKEYLOGFILE"*)
    for quorate_name in $(export -p | PATH=/usr/bin:/bin:$PATH \
      sed -nE 's/^(export|declare -x) ((DENO_|NODE_|OTEL_DENO|SSLKEYLOGFILE)[A-Za-z0-9_]*)=.*/\2/p'); do
      eval "[ -z \"\${$quorate_name+set}\" ] || export QUORATE_SET_ASIDE_$quorate_name=\"\$$quorate_name\""
      unset "$quorate_name"
    done
    ;;
  esac

  fit_in $(ulimit -v; ulimit -d; ulimit -s; ulimit -n; cd -P . 2>/dev/null && [ -n "$PWD" ] && echo here)
  quorate_file=$0
  quorate_needs="an absolute path with 150 MB free, not mounted noexec, that no other user can change or rename"
  if [ -n "${QUORATE_CACHE_DIR-}" ]; then
    try "$QUORATE_CACHE_DIR/runtime" || fail "cannot unpack into QUORATE_CACHE_DIR; it must be $quorate_needs"
  else
    try "${CACHE_DIRECTORY:+$CACHE_DIRECTORY/runtime}" ||
      { [ -O "${XDG_CACHE_HOME-}" ] && try "$XDG_CACHE_HOME/quorate"; } ||
      { [ -O "${HOME-}" ] && try "$HOME/.cache/quorate"; } ||
      try "/var/tmp/quorate-$(PATH=/usr/bin:/bin:$PATH id -u)" ||
      try "/tmp/quorate-$(PATH=/usr/bin:/bin:$PATH id -u)" ||
      fail "found no folder that is both writable and executable; set QUORATE_CACHE_DIR to $quorate_needs"
  fi

  export QUORATE_LAUNCHED="$quorate_file" DENO_DIR="$quorate_home/@PROGRAM_ID@/cache" DENO_NO_UPDATE_CHECK=1 DENO_NO_PACKAGE_JSON=1
  exec "$quorate_home/@RUNTIME_ID@/quorate" run --no-config --no-lock --no-remote --no-npm --no-prompt --quiet \
    @RUNTIME_FLAGS@ "$quorate_home/@PROGRAM_ID@/quorate.js" "$@"
}
