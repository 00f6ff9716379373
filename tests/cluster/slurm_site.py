"""Two more real Slurm clusters, as a large site runs them: with one accounting database, limits and pre-emption."""

import os
import socket
import subprocess

from tests.cluster.daemon import Daemon
from tests.cluster.sandbox import TESTBED, WORK
from tests.helpers import eventually

FOLDER = WORK / "slurm-site"
PORTS = {"home": 7817, "other": 8817}  # of each one's controller. Its node has the next.
TRACKERS = {"home": "linuxproc", "other": "cgroup"}  # The first signals every process, and the second only the script.
CPUS = 16


class SlurmSite:
    """It uses the munged and the libraries of `Slurm`. With `variables`, commands are as on home's login node."""

    def __init__(self):
        for cluster in PORTS:
            _configure(cluster)
        self.variables = {"SLURM_CONF": str(FOLDER / "home/slurm.conf")}
        self.daemons = []
        self._start_accounting()
        for cluster in PORTS:
            self.sacctmgr("add", "cluster", cluster)
        self.sacctmgr("add", "qos", "two", "MaxSubmitJobsPerUser=2")
        self.sacctmgr("add", "qos", "closed", "MaxSubmitJobsPerUser=0")
        self.sacctmgr("add", "account", "lab")
        self.sacctmgr("add", "account", "team", "GrpSubmitJobs=1")
        self.sacctmgr("add", "user", "root", "account=lab,team", "defaultaccount=lab", "qos=normal,two,closed")
        stepd = TESTBED / "debian/usr/sbin/slurmstepd"
        for cluster in PORTS:
            variables = {"SLURM_CONF": str(FOLDER / cluster / "slurm.conf")}
            self.daemons.append(Daemon(f"slurmctld-{cluster}", "slurmctld", "-D", env=variables))
            self.daemons.append(Daemon(f"slurmd-{cluster}", "slurmd", "-D", "-d", stepd, env=variables))
        states = ("sinfo", f"--clusters={','.join(PORTS)}", "-h", "-p", "main", "-o", "%T")
        eventually(lambda: self.run(*states).count("idle") == len(PORTS), ignoring=AssertionError)

    def _start_accounting(self):
        (FOLDER / "database").mkdir()
        options = (
            f"--basedir={TESTBED}/debian/usr",
            f"--datadir={FOLDER}/database",
            f"--socket={FOLDER}/database.socket",
            "--bind-address=127.0.0.1",
            "--user=root",
            "--skip-grant-tables",
            "--innodb-log-file-size=8M",
            "--innodb-use-native-aio=0",
        )
        # slurmdbd keeps stored procedures in these tables, and without them loses associations.
        (tables,) = (TESTBED / "debian/usr/share").glob("m*/mysql_system_tables.sql")
        script = "CREATE DATABASE mysql;\nUSE mysql;\n" + tables.read_text()
        bootstrap = ("mariadbd", "--no-defaults", "--bootstrap", *options)
        subprocess.run(bootstrap, input=script, text=True, capture_output=True, check=True)
        self.daemons.append(Daemon("mariadbd", "mariadbd", "--no-defaults", *options))
        eventually((FOLDER / "database.socket").exists)
        settings = FOLDER / "home/slurmdbd.conf"
        settings.write_text(f"""
            DbdHost=localhost
            DbdAddr=127.0.0.1
            CommunicationParameters=NoInAddrAny
            SlurmUser=root
            PidFile={FOLDER}/slurmdbd.pid
            StorageType=accounting_storage/mysql
            StorageHost=127.0.0.1
            StorageUser=root
        """)
        settings.chmod(0o600)
        self.daemons.append(Daemon("slurmdbd", "slurmdbd", "-D", env=self.variables))
        eventually(lambda: self.sacctmgr("list", "qos"), ignoring=AssertionError)

    def run(self, *command):
        environment = {"PATH": os.environ["PATH"], **self.variables}
        result = subprocess.run(command, env=environment, cwd=FOLDER, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stdout

    def sacctmgr(self, *arguments):
        return self.run("sacctmgr", "--immediate", *arguments)

    def state(self, cluster, job):
        return self.run("squeue", f"--clusters={cluster}", "-h", "--states=all", "-j", job, "-o", "%T").split()[-1]

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.stop()


def _configure(cluster):
    host = socket.gethostname().partition(".")[0]
    folder = FOLDER / cluster
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "slurm.conf").write_text(f"""
        ClusterName={cluster}
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={PORTS[cluster]}
        SlurmdPort={PORTS[cluster] + 1}
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        SlurmUser=root
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        AccountingStorageType=accounting_storage/slurmdbd
        AccountingStorageHost=127.0.0.1
        AccountingStorageEnforce=limits,qos
        ProctrackType=proctrack/{TRACKERS[cluster]}
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_Core
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
        SlurmdParameters=config_overrides
        GresTypes=npu,lscratch
        NodeName={host} NodeAddr=127.0.0.1 CPUs={CPUS} RealMemory=16000 Gres=npu:2,lscratch:100
        PartitionName=main Nodes=ALL Default=YES
        PartitionName=minute Nodes=ALL MaxTime=1
        PartitionName=urgent Nodes=ALL PriorityTier=2
    """)
    (folder / "cgroup.conf").write_text("CgroupAutomount=no\n")
    (folder / "gres.conf").write_text("Name=npu Count=2 Flags=CountOnly\nName=lscratch Count=100 Flags=CountOnly\n")
