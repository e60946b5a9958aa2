"""scripts/slurm, on a real Slurm of one node that listens on loopback for as long as the test."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from contextlib import ExitStack
from pathlib import Path

from scratch import BENCH, FAKE_GPUS, SMALL, Done, Scratch, lengths, read, wait_until

SCRIPT = str(Path(__file__).resolve().parents[2] / "scripts" / "slurm")
SIZES = [8, 64, 16, 24, 40]
SWEEP = [*SMALL, "-s=" + ",".join(map(str, SIZES))]

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
PartitionName=other Nodes=localhost
"""


def skip(reason: str) -> None:
    print(f"skipped: {reason}")
    sys.exit(77)


# Slurm listens on the address of the host's name, so that must be a loopback one.
def stay_on_loopback() -> None:
    try:
        if ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
            return
    except OSError:
        pass
    rename = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    if socket.gethostname() == "localhost" or subprocess.run([*rename, "true"]).returncode != 0:
        skip("the host's name is not on loopback, and only root can give the test another")
    os.execvp("unshare", [*rename, sys.executable, "-B", *sys.argv])


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def start_cluster(stack: ExitStack) -> list[int]:
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [a.getsockname()[1], b.getsockname()[1]]
    settings = CONFIGURATION.format(home=home, ports=ports, user=getpass.getuser())
    (home / "slurm.conf").write_text(settings)
    (home / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (home / "key").touch(mode=0o600)
    (home / "key").write_bytes(os.urandom(128))
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH", "SQUEUE"))]:
        del os.environ[name]
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")

    def start(*command: str) -> None:
        log = stack.enter_context(open(home / f"{command[0]}.out", "w"))
        daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=home))
        stack.callback(daemon.terminate)

    files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "seed")]
    try:
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: output_of("sinfo", "--noheader", "--format=%T") == "idle", 60)
    except TimeoutError:
        sys.exit("Slurm did not start:\n" + "".join(f.read_text() for f in home.glob("*.out")))
    stack.callback(wait_for_jobs)
    stack.callback(output_of, "scancel", "--me")
    return ports


def wait_for_jobs() -> None:
    wait_until(lambda: output_of("squeue", "--noheader") == "")


class Slurm(Scratch):
    ports: list[int]

    def submit(self, *words: str, status: int = 0, says: str = "", **variables: str) -> Done:
        return self.call(
            SCRIPT, f"--program={FAKE_GPUS}", *words, status=status, says=says, **variables
        )

    def job(self, number: str) -> dict[str, str]:
        words = output_of("scontrol", "--oneliner", "show", "job", number.strip()).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def test_the_cluster_listens_on_loopback_alone(self) -> None:
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        listening = [row[1].split(":") for row in rows if row[3] == "0A"]
        ours = [address for address, port in listening if int(port, 16) in self.ports]
        self.assertEqual(
            [int(address, 16).to_bytes(4, sys.byteorder)[0] for address in ours], [127, 127]
        )

    def test_an_array_runs_the_shards_and_the_merge_follows(self) -> None:
        out = "it's 100%a $(done).json"
        flags = [*SWEEP, "-backend=cpu", "-kernel-filter=cpu|'$x; y'"]
        done = self.submit(
            f"--program={BENCH}", "-n", "3", "-o", out, "--partition=other", "--wait", "--", *flags
        )
        self.assertEqual(lengths(out), SIZES)
        self.assertEqual(read(out)["shards"]["indices"], [0, 1, 2])
        self.assertEqual(read(out)["kernel_filter"], "cpu|'$x; y'")
        self.assertCountEqual(
            os.listdir(out + ".parts"), ["0.log", "1.log", "2.log", "merge.log", "merge.id"]
        )
        merge = self.job(done.stdout)
        task = self.job(done.stderr.split()[2] + "_0")
        self.assertEqual((merge["Partition"], task["Partition"]), ("other", "other"))
        self.assertIn("gpu:1", task["TresPerNode"])
        self.assertNotIn("TresPerNode", merge)

    def test_a_failing_shard_is_merged_and_fails_the_sweep(self) -> None:
        self.cpu("-s=32", "-jsonfile=fmha_bench.json")  # replaced, as by any run
        done = self.submit("-n=2", "--gres=none", "--", *SWEEP, FAKE_CRASH="16")
        wait_for_jobs()
        self.assertEqual(self.job(done.stdout)["ExitCode"], "254:0")
        statuses = [result["status"] for result in read("fmha_bench.json")["results"]]
        self.assertEqual(statuses, ["error" if s == 16 else "pass" for s in SIZES])

    def test_a_cancelled_task_leaves_a_partial_merge_that_resume_finishes(self) -> None:
        words = ["-n=1", "-o=r.json", "--", *SWEEP]
        done = self.submit(*words, FAKE_HANG="24")
        wait_until(Path("hung").exists)
        self.submit("--resume", *words, status=255, says="has yet to write")
        self.call("scancel", done.stderr.split()[2])
        wait_for_jobs()
        self.assertEqual(self.job(done.stdout)["ExitCode"], "254:0")
        self.assertEqual((lengths("r.json"), read("r.json")["complete"]), ([8, 64, 16], False))
        kept = read("r.json")["results"]

        self.submit(*words, status=255, says="give --resume")
        self.submit("--resume", *words)
        wait_for_jobs()
        self.assertEqual((lengths("r.json"), read("r.json")["results"][:3]), (SIZES, kept))

    def test_bad_usage_leaves_no_job(self) -> None:
        Path("suite.json").write_text('{"cases": [{"s": 8}]}')
        for words, says in (
            (["-n", "0", "--"], "-n 0 is out of range"),
            (["-n", "2"], "must follow --"),
            (["-p", "main", "--"], "--name=VALUE"),
            (["-o", "none/r.json", "--"], "cannot be written"),
            (["-o", "suite.json", "--", "-config=suite.json"], "would overwrite the suite"),
            (["-o", "suite.json", "--"], "would overwrite a suite"),
            (["--", "-s=x"], "-s=x is not a whole number"),
            (["--", "-seed=0"], "another seed for each shard"),
            (["--", "-jsonfile=r.json"], "is for this script to set"),
            (["--partition=none", "--"], "sbatch refused the array"),
            (["--hold", "--merge=--partition=none", "--"], "the array was cancelled"),
        ):
            self.submit(*words, status=255, says=says)
        self.assertEqual(output_of("squeue", "--noheader"), "")


os.environ["PATH"] += ":/usr/sbin"
if not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
    skip("install Debian's munge, slurmctld, slurmd and slurm-client")
stay_on_loopback()
with ExitStack() as cluster:
    Slurm.ports = start_cluster(cluster)
    unittest.main()
