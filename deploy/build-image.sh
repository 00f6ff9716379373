#!/usr/bin/env bash
# Builds the Dockerfile with Docker, or with buildah where no Docker engine answers. `make image` runs it.
# Usage: [BUILDER=docker|buildah] build-image.sh IMAGE PLATFORMS [--push] [the builder's own options]
set -euo pipefail
cd "$(dirname "$0")/.."
image=$1
platforms=$2
shift 2

fail() { echo "make image: $1" >&2; exit 2; }

with_docker() {
    docker buildx build --platform "$platforms" --tag "$image" "$@" .
}

with_buildah() {
    local push=no options=()
    for option; do
        if [ "$option" = --push ]; then push=yes; else options+=("$option"); fi
    done
    if [[ $platforms != *,* ]]; then
        buildah build --layers --platform "$platforms" --tag "$image" "${options[@]}" .
        [ $push = no ] || buildah push "$image"
        return
    fi
    # buildah adds to a list that exists, which would then hold the last build's images too.
    if buildah manifest exists "$image" 2>/dev/null; then
        buildah manifest rm "$image"
    elif buildah inspect --type image "$image" >/dev/null 2>&1; then
        buildah rmi "$image"
    fi
    buildah build --layers --platform "$platforms" --manifest "$image" "${options[@]}" .
    [ $push = no ] || buildah manifest push --all "$image" "docker://$image"
}

builder=${BUILDER:-}
if [ -z "$builder" ]; then
    if docker info >/dev/null 2>&1; then
        builder=docker
    elif command -v buildah >/dev/null; then
        builder=buildah
    else
        fail "no Docker engine answers, and buildah is not on the PATH. Start the one or install the other."
    fi
fi
case $builder in
docker) with_docker "$@" ;;
buildah) with_buildah "$@" ;;
*) fail "BUILDER is \"$builder\". Set it to docker or buildah." ;;
esac
