"""Debian's systemd as process 1 of namespaces of its own. Its only units are the journal's and empty targets."""

import subprocess
from pathlib import Path

from tests.cluster.sandbox import cgroup_mounts
from tests.helpers import eventually

# $1 is a scratch folder, $2 an empty cgroup, and $3 the folder that is to be /opt/aliquot.
_JOIN = 'echo 0 > "$2/cgroup.procs" && exec unshare -m -p -n -u -i -C -f --kill-child --mount-proc sh -ec "$0" sh "$@"'
_BOOT = """
cd "$1"
mkdir dev units opt
cp -a /etc etc
rm -rf etc/systemd etc/tmpfiles.d etc/aliquot
mkdir -p etc/systemd/system
systemd-id128 new > etc/machine-id
cp /lib/systemd/system/systemd-journald.service /lib/systemd/system/systemd-journald.socket units
for name in sysinit basic sockets multi-user; do printf '[Unit]\\nDefaultDependencies=no\\n' >units/$name.target; done
echo Wants=systemd-journald.service >> units/multi-user.target
mount -t tmpfs -o mode=755 tmpfs dev
for name in null zero random urandom; do cp -a /dev/$name dev; done
mkdir opt/aliquot
mount --bind "$3" opt/aliquot
mount --rbind opt /opt
mount --bind dev /dev
mount --bind etc /etc
mount --bind units /lib/systemd/system
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
cd /
for folder in /run /var/log /var/lib /lib/systemd/system-generators; do mount -t tmpfs -o mode=755 tmpfs $folder; done
for folder in /tmp /var/tmp; do mount -t tmpfs tmpfs $folder; done
exec env -i container=test /lib/systemd/systemd --unit=multi-user.target
"""


class Systemd:
    def __init__(self, scratch, aliquot_folder):
        (unified,) = [point for point, kind, _ in cgroup_mounts() if kind == "cgroup2"]
        cgroup = unified / scratch.name
        cgroup.mkdir()
        command = ["sh", "-c", _JOIN, _BOOT, scratch, cgroup, aliquot_folder]
        self._unshare = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        children = Path(f"/proc/{self._unshare.pid}/task/{self._unshare.pid}/children")
        self.pid = int(eventually(children.read_text))
        eventually(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n")
        eventually(lambda: self.run("systemctl is-active systemd-journald"), ignoring=AssertionError)

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def run(self, script, *arguments, status=0):
        """Returns what a shell in there prints, on stdout and stderr."""
        result = subprocess.run(
            ["nsenter", "--all", f"--target={self.pid}", "sh", "-ec", script, "sh", *map(str, arguments)],
            env={"PATH": "/opt/aliquot/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout.strip()

    def close(self):
        self._unshare.kill()
        self._unshare.wait()
