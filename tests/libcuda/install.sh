#!/usr/bin/env bash
# Unpacks NVIDIA's own libcuda.so.1, of an old and two new driver branches, into .venv/libcuda/BRANCH.
# They need no GPU to answer lookups. Their licence is NVIDIA's, so they are never committed.
set -euo pipefail
here=$(realpath "$0")
folder=$(realpath -m "$(dirname "$here")/../../.venv/libcuda")

fail() { echo "make test-libcuda: $1" >&2; exit 2; }
[ "$folder/.done" -nt "$here" ] && exit 0
command -v apt-get >/dev/null || fail "it needs Debian's packages."
command -v micromamba >/dev/null || fail "it needs micromamba on the PATH, for conda-forge's drivers."

rm -rf "$folder"
mkdir -p "$folder"/download/{lists/partial,sources}
cd "$folder/download"

# Debian keeps the driver in non-free. A source list of our own leaves the machine's as it is.
mirror=$(grep -hs -m1 '^URIs:' /etc/apt/sources.list.d/debian.sources | cut -d' ' -f2) ||
    mirror=$(awk '$1 == "deb" && $3 == "bookworm" { print $2; exit }' /etc/apt/sources.list)
[ -n "$mirror" ] || fail "apt's sources name no Debian mirror."
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm non-free" >sources/non-free.list
apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/sources"
    -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" download libcuda1
dpkg-deb -x libcuda1_*.deb debian

for branch in 575 595; do
    micromamba create --quiet --yes --prefix "$PWD/conda-$branch" --override-channels --channel conda-forge \
        --no-deps "cuda-compat-impl=$branch" >/dev/null
done

find . -type f -name 'libcuda.so.*.*' | while read -r library; do
    version=${library##*libcuda.so.}
    install -D "$library" "$folder/${version%%.*}/libcuda.so.1"
done
cd "$folder"
rm -r download
touch .done
