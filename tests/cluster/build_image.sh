#!/usr/bin/env bash
# Builds the Dockerfile as `make image` does, on the test bed's base, into build/image.tar. The chart's tests load that.
# With the argument `dependencies`, it only fills the cache with that stage.
set -euo pipefail
cd "$(dirname "$0")/../.."
builder=$(realpath .venv/testbed)/builder
export PATH=$builder/bin:$PATH BUILDER=buildah
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# The build is lent this machine's package sources and authorities, as mounts, so that none of them ends up in the image.
apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Identifier: Packages' 'Origin: Debian' 'Component: main' |
    sort --unique >"$scratch/sources.list"
apt-config dump | sed -En '/^Acquire::(Check-|https?::)/p' >"$scratch/apt.conf"
{
    echo "[global]"
    echo "cert = /etc/ssl/certs/ca-certificates.crt"
    python3 -m pip config list |
        sed -En "s/^[^=]*\.(index-url|extra-index-url|proxy|trusted-host)='(.*)'$/\1 = \2/p" |
        sort --stable --unique --key=1,1 # A variable is listed before a file's setting, and overrides it.
} >"$scratch/pip.conf"
options=(
    --build-arg BASE=localhost/base --pull=never
    --volume "$scratch/sources.list:/etc/apt/sources.list:ro"
    --volume "$scratch/apt.conf:/etc/apt/apt.conf:ro"
    --volume "$scratch/pip.conf:/etc/pip.conf:ro"
    --volume /etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro
    # buildah would raise these, which takes a right that root may lack in a VM or a container.
    --ulimit "nofile=$(ulimit -Sn):$(ulimit -Sn)" --ulimit nproc=4096:4096
)
platform=linux/$(dpkg --print-architecture)

build() {
    deploy/build-image.sh "$1" "$platform" "${options[@]}" "${@:2}" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2; exit 1; }
}

# One build at a time, since each ends by removing whatever has no name.
exec 9>"$builder/lock"
flock 9
build "localhost/dependencies:$(cat constraints.txt pyproject.toml | sha256sum | cut -c -12)" --target dependencies
[ "${1:-}" != dependencies ] || exit 0
make --silent release
build localhost/aliquot
mkdir -p build
rm -f build/image.tar.new
buildah push --quiet localhost/aliquot docker-archive:build/image.tar.new:localhost/aliquot:latest # Not compressed, for speed.
mv build/image.tar.new build/image.tar
buildah rmi localhost/aliquot >/dev/null
buildah rmi --prune >/dev/null
