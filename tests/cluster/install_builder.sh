#!/usr/bin/env bash
# Unpacks buildah into .venv/testbed/builder, and gives it a Debian 12 base image, since no registry is needed.
# install.sh runs it.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
builder=$(realpath "$here/../../.venv/testbed")/builder

rm -rf "$builder"
mkdir -p "$builder/bin" "$builder/debs"
(cd "$builder/debs" && apt-get -qq -o APT::Sandbox::User=root download debootstrap netavark)
for package in "$builder"/debs/*.deb; do dpkg-deb -x "$package" "$builder/debian"; done
rm -r "$builder/debs"
micromamba create --quiet --yes --prefix "$builder/conda" --override-channels --channel conda-forge \
    buildah=1.43 >/dev/null

# It looks for netavark even though it makes no network.
cat >"$builder/containers.conf" <<END
[engine]
helper_binaries_dir = ["$builder/debian/usr/lib/podman"]
END
cat >"$builder/storage.conf" <<END
[storage]
driver = "overlay"
graphroot = "$builder/storage"
runroot = "$builder/run"
END
mkdir -p "$builder/home/.config/containers"
cp "$builder/conda/etc/containers/policy.json" "$builder/home/.config/containers"
# In a mount namespace of its own, so that a build that is interrupted leaves no mount behind.
cat >"$builder/bin/buildah" <<END
#!/bin/sh
export HOME="$builder/home" BUILDAH_ISOLATION=chroot
export CONTAINERS_CONF="$builder/containers.conf" CONTAINERS_STORAGE_CONF="$builder/storage.conf"
exec unshare --mount "$builder/conda/bin/buildah" "\$@"
END
chmod +x "$builder/bin/buildah"
PATH=$builder/bin:$PATH

# Like the Dockerfile's own base, it has Python with venv, and no compiler.
root=$builder/base
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Identifier: Packages' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
DEBOOTSTRAP_DIR=$builder/debian/usr/share/debootstrap unshare --mount "$builder/debian/usr/sbin/debootstrap" \
    --variant=minbase --include=python3-venv,python-is-python3 bookworm "$root" "$mirror" >"$builder/debootstrap.log" ||
    { tail "$builder/debootstrap.log" >&2; exit 1; }
# What debootstrap wrote down about this machine, and what no image needs.
rm -rf "$root"/etc/{apt/sources.list,hostname,resolv.conf} "$root"/var/{cache/apt/*,lib/apt/lists/*,log/bootstrap.log} \
    "$root"/usr/share/{info,locale,man}/* "$root"/dev/*

container=$(buildah from scratch)
buildah add --quiet "$container" "$root" /
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet --rm "$container" localhost/base >/dev/null
rm -r "$root"
