#!/usr/bin/env bash
# Builds the server's image. Nothing is pulled.
#
#   SERVER_IMAGE   default: skewsafe-apiserver:dev
#   GOARCH         default: this machine's
set -euo pipefail
cd "$(dirname "$0")/.."

context=$PWD/_output/image
image=${SERVER_IMAGE:-skewsafe-apiserver:dev}
echo "Compiling a static binary. The first time takes a few minutes."
CGO_ENABLED=0 GOOS=linux go build -gcflags=all=-dwarf=false -ldflags='-s -w' -o "$context/" ./cmd/skewsafe-apiserver
chmod 755 "$context"/* # whatever the umask, the image's user must be able to run it
docker build -q --platform="linux/$(go env GOARCH)" -f artifacts/Dockerfile -t "$image" "$context" >/dev/null
echo "Built $image"
