# shellcheck shell=bash
# Sourced by other scripts, which then run from the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git init --quiet --bare "$scratch/git"

# files lists the files that match the patterns and that .gitignore does not exclude. An empty repository stands in
# for the real one, so that this also works in an unpacked archive and omits deleted files.
files() {
  git --git-dir="$scratch/git" --work-tree="$root" ls-files --others --exclude-standard -- "$@"
}

# modules lists the directory of every Go module.
modules() {
  files go.mod '*/go.mod' | xargs -n 1 dirname
}

# requirements prints the modules and versions that a go.mod file lists.
requirements() {
  awk '/^\t/ && $2 ~ /^v/ { print $1, $2 }' "$1" | LC_ALL=C sort -k1,1
}

# tool runs a program from PATH, and otherwise compiles it from the Go package that follows its name.
tool() {
  local name=$1 package=$2
  shift 2
  if command -v "$name" >/dev/null; then
    "$name" "$@"
  else
    go run "$package" "$@"
  fi
}

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# unpack_commit unpacks the source of a commit into a new directory.
unpack_commit() {
  git -C "$root" cat-file -e "$1^{commit}" 2>/dev/null ||
    fail "This needs the commit $1. Use a git clone with full history (git fetch --unshallow)."
  mkdir "$2"
  git -C "$root" archive "$1" | tar -xf - -C "$2"
}

# released_source unpacks the source of the last release, which hack/released-commit names, into a new directory.
released_source() {
  unpack_commit "$(<"$root/hack/released-commit")" "$1"
}
