"""What test_preparing.py runs on the bench. They share one process, since a simulated driver is loaded only once."""

import asyncio
import json
import subprocess
import threading
import traceback

import msgspec
import pynvml
import pytest

from aliquot.drivers.ascend.dcmi import Dcmi
from aliquot.drivers.limiter import check_resizable
from aliquot.kube.agent import sweeper
from aliquot.kube.agent.partitions import with_blocked_positions
from aliquot.kube.dra import hardware, node_claims
from aliquot.kube.dra.cutter import NoRoomYetError
from aliquot.kube.inspect.doctor.dra import check_leftovers
from aliquot.model.grant import decode_slices, encode_slices
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import AliquotError, InputError
from tests.kube.dra.bench import VNPU, Bench, check_delivered, check_nothing_is_left
from tests.kube.dra.mishaps import Mishaps

SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
async def a_kill_at_any_step_of_a_pods_life_leaks_nothing(bench):
    steps = 0
    while steps == 0 or bench.steps_left is None:
        await bench.reset()
        shared = bench.instance("2g.20gb", 2)
        job = bench.bind(bench.vnpu(), bench.vnpu(), shared, shared, bench.fraction(), written="mine")
        bench.steps_left = steps
        await bench.despite_kills(lambda: bench.prepare(job))  # noqa: B023
        check_delivered(bench, job)
        assert len(bench.partitions()) == len(set(bench.delivered(job).values())) == 3
        bench.delete(job)
        await bench.despite_kills(lambda: bench.unprepare(job))  # noqa: B023
        await bench.claims.cutter.survey()
        check_nothing_is_left(bench)
        steps += 1
    assert steps > 40


@scenario
async def no_run_of_mishaps_leaks_or_shares_a_partition(bench, seeds=range(4)):
    for seed in seeds:
        await bench.reset()
        try:
            await Mishaps(bench, seed).run(steps=20)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@scenario
async def only_a_fraction_gets_the_limiter_and_only_a_written_claim_a_grant(bench):
    def mounts(job):
        return {
            request: {each["containerPath"]: each for each in edits["mounts"]}
            for request, edits in bench.spec(job).items()
        }

    generated = bench.bind(bench.fraction(), bench.fraction(), bench.instance("1g.10gb", 0), bench.vnpu())
    written = bench.bind(bench.fraction(1234), written="mine")
    await bench.prepare(generated)
    await bench.prepare(written)
    first, second, instance, vnpu = mounts(generated).values()
    limiter = {"/etc/ld.so.preload", "/run/aliquot/libaliquot-limiter.so", "/run/aliquot/board/v1"}
    assert (first.keys(), instance, vnpu) == ({*limiter, "/run/aliquot/counters/v1"}, {}, {})
    assert first["/run/aliquot/counters/v1"] != second["/run/aliquot/counters/v1"]
    grant = mounts(written)["r0"]["/run/aliquot/grant"]
    assert "ro" in grant["options"]
    assert json.loads((bench.root / grant["hostPath"] / "grant.json").read_text())["devices"][0]["memory_mib"] == 1234

    counters = bench.root / first["/run/aliquot/counters/v1"]["hostPath"]
    counters.write_text("in use")
    await bench.start_agent()
    await bench.prepare(generated)
    assert counters.read_text() == "in use"
    await bench.reboot()
    await bench.prepare(generated)
    assert not counters.read_bytes().startswith(b"in use")
    check_resizable(counters, None)


@scenario
async def a_claim_follows_its_pods_rewritten_grant(bench):
    def granted_mib():
        [folder] = [each["hostPath"] for each in bench.spec(job)["r0"]["mounts"] if each["hostPath"].endswith("grant")]
        [(_, recorded)] = bench.claims.ledger.claim(job.claim.uid).slices()
        return recorded.memory_mib, decode_slices((bench.root / folder / "grant.json").read_text())[0].memory_mib

    def rewrite(piece):
        bench.pods[job.uid].metadata.annotations["grant.aliquot.io/mine.r0"] = encode_slices((piece,), "burst")

    job = bench.bind(bench.fraction(1000), written="mine")
    await bench.prepare(job)
    spec = bench.spec(job)
    for steps in range(5):
        rewrite(bench.fraction(2000 + steps))
        bench.steps_left = steps
        await bench.despite_kills(bench.run_a_round)
        bench.steps_left = None
        assert (granted_mib(), bench.spec(job)) == ((2000 + steps,) * 2, spec)

    rewrite(bench.fraction(30000))
    await bench.reboot()
    await bench.prepare(job)
    assert granted_mib() == (30000, 30000)
    rewrite(bench.vnpu())
    await bench.claims.tend()
    assert granted_mib() == (30000, 30000)

    bench.delete(job)
    with pytest.raises(NoRoomYetError):
        await bench.prepare(bench.bind(bench.fraction(30000)))


@scenario
async def a_claim_is_refused_unless_its_one_pod_is_bound_here(bench):
    with pytest.raises(InputError, match="not bound to the node"):
        await bench.prepare(bench.bind(bench.vnpu(), node="another"))
    job = bench.bind(bench.vnpu())
    with pytest.raises(InputError, match="replaced by another"):
        await bench.claims.prepare(job.claim._replace(uid="older"))
    namesake = bench.bind(bench.vnpu())
    bench.api.objects[f"/api/v1/namespaces/default/pods/{job.uid}"] = bench.pods[namesake.uid]
    with pytest.raises(InputError, match="has gone"):
        await bench.prepare(job)
    check_nothing_is_left(bench)


@scenario
async def a_pod_that_the_watch_has_not_seen_keeps_its_claim(bench):
    job = bench.bind(bench.vnpu())
    bench.pods.clear()
    bench.stop(job)
    await bench.prepare(job)
    await bench.run_a_round()
    check_delivered(bench, job)


@scenario
async def a_pod_waits_for_the_room_of_one_that_was_deleted_by_force(bench):
    pairs = [
        ([bench.instance("2g.20gb", 0)], bench.instance("2g.20gb", 0)),
        ([bench.instance("2g.20gb", 0)], bench.instance("1g.10gb", 1)),
        ([bench.vnpu()] * 4, bench.vnpu()),
        ([bench.vnpu()], bench.whole_npu()),
        ([bench.fraction(30000)], bench.fraction(30000)),
    ]
    for earlier, piece in pairs:
        old = bench.bind(*earlier)
        await bench.prepare(old)
        bench.delete(old)
        new = bench.bind(piece)
        with pytest.raises(NoRoomYetError):
            await bench.prepare(new)

        node_claims.WAIT_FOR_ROOM_S = 600
        preparing = asyncio.create_task(bench.prepare(new))
        await asyncio.sleep(0)
        await bench.unprepare(old)
        await preparing
        node_claims.WAIT_FOR_ROOM_S = 0
        check_delivered(bench, new)
        await bench.unprepare(new)
        check_nothing_is_left(bench)


@scenario
async def a_claim_goes_to_its_next_pod_though_the_kubelet_thinks_it_prepared(bench):
    old = bench.bind(bench.instance("2g.20gb", 0), written="mine")
    await bench.prepare(old)
    bench.delete(old)
    new = bench.bind(bench.instance("1g.10gb", 1), written="mine", conditions=["PodReadyToStartContainers"])
    await bench.run_a_round()
    assert (bench.spec(new), list(bench.partitions().values())) == (None, [("2g.20gb", 0)])
    bench.stop(old)
    await bench.run_a_round()
    check_delivered(bench, new)
    assert len(bench.partitions()) == 1

    await bench.unprepare(old)  # with an answer that the kubelet never got
    await bench.run_a_round()
    check_delivered(bench, new)


@scenario
async def a_written_claims_spec_starts_no_other_pods_container(bench):
    written, generated = bench.bind(bench.fraction(), written="mine"), bench.bind(bench.fraction())
    specs = {}
    for job in (written, generated):
        await bench.prepare(job)
        specs[job] = json.loads((bench.paths.cdi_dir / f"aliquot.io-{job.claim.uid}.json").read_text())
    assert "containerEdits" not in specs[generated]
    [hook] = specs[written]["containerEdits"]["hooks"]

    def starts(annotations, indent):
        state = json.dumps({"id": "c", "annotations": annotations}, indent=indent).encode()
        ended = subprocess.run(hook["args"], executable=hook["path"], input=state, env={}, capture_output=True)
        return ended.returncode == 0

    for key, indent in (("io.kubernetes.cri.sandbox-uid", None), ("io.kubernetes.pod.uid", 2)):
        assert [starts({key: uid}, indent) for uid in (written.uid, f"{written.uid}0")] == [True, False]
    assert starts({}, None)


async def audited(bench, sweeping=None):
    """The MIG GPU and the chip, as the agent would publish them."""
    scan = await bench.claims.cutter.survey()
    records, pods = bench.claims.ledger.records, list(bench.pods.values())
    gpu = with_blocked_positions(bench.mig, scan.partitions[bench.mig.id], pods, records)
    sweeping = sweeping or new_sweeper(bench)
    partitioner = bench.hardware.partitioner(bench.npu)
    return gpu, await sweeping.sweep(partitioner, bench.npu, scan.partitions[bench.npu.id], pods, records)


def new_sweeper(bench):
    async def list_pods():
        return list(bench.pods.values())

    sweeper._VERDICT_S = 600
    return sweeper.Sweeper(PodReader(bench.discovery.drivers[0].config), list_pods, bench.claims.cutter)


@scenario
async def a_partition_in_use_outlives_its_pod_and_its_room_is_withheld(bench):
    job = bench.bind(bench.vnpu())
    await bench.prepare(job)
    [id] = bench.chip.vnpus()
    bench.machine.open_vnpu(id)
    unpreparing = asyncio.create_task(bench.unprepare(job))
    while not bench.claims.cutter.notes_on(bench.npu):  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    unpreparing.cancel()
    assert (await audited(bench))[1].surplus == (VNPU,)
    assert "a process may still use it" in bench.claims.cutter.notes_on(bench.npu)[0]
    bench.machine.open_vnpu(id, has_exited=True)
    await bench.start_agent()
    assert (await audited(bench))[1].surplus == ()
    check_nothing_is_left(bench)


@scenario
async def a_vnpu_goes_though_the_driver_has_not_noticed_its_containers_end(bench):
    job = bench.bind(bench.vnpu())
    await bench.prepare(job)
    bench.machine.open_vnpu(*bench.chip.vnpus(), has_exited=True)
    assert [each.in_use for each in (await bench.claims.cutter.survey()).partitions[bench.npu.id]] == [True]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(node_claims, "WAIT_FOR_REMOVAL_S", 5)
        await bench.unprepare(job)
    check_nothing_is_left(bench)


async def end_while_a_monitor_holds_its_instance(bench, patch):
    """As DCGM may: no process runs on it, and the driver refuses to destroy it."""

    def refuse(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_IN_USE)

    job = bench.bind(bench.instance("2g.20gb", 0))
    await bench.prepare(job)
    patch.setattr(pynvml, "nvmlGpuInstanceDestroy", refuse)
    patch.setattr(node_claims, "WAIT_FOR_REMOVAL_S", 0)
    await bench.unprepare(job)
    bench.delete(job)


@scenario
async def an_instance_that_a_monitor_holds_is_named_until_it_can_be_removed(bench):
    with pytest.MonkeyPatch.context() as patch:
        await end_while_a_monitor_holds_its_instance(bench, patch)
        assert (await audited(bench))[0].mig_blocked == (0, 1)
        noted = msgspec.structs.replace(bench.mig, notes=tuple(bench.claims.cutter.notes_on(bench.mig)))
        assert ["DCGM" in check.detail for check in check_leftovers({"node": [noted]})] == [True]
        heirs = [bench.bind(bench.instance("1g.10gb", start)) for start in (0, 1)]
        for heir in heirs:
            with pytest.raises(NoRoomYetError, match=r"an ended pod's 2g\.20gb can't be removed yet.*DCGM"):
                await bench.prepare(heir)
    for heir in heirs:
        await bench.prepare(heir)
        check_delivered(bench, heir)


@scenario
async def a_gpu_that_leaves_mig_mode_keeps_no_record_of_an_instance(bench):
    with pytest.MonkeyPatch.context() as patch:
        await end_while_a_monitor_holds_its_instance(bench, patch)
    bench.machine.reset_gpu(0)
    bench.machine.set_mig_mode(0, False)
    try:
        with pytest.raises(AliquotError, match="GPU 0 is no longer in MIG mode"):
            await bench.prepare(bench.bind(bench.instance("1g.10gb", 4)))
        await bench.prepare(bench.bind(msgspec.structs.replace(bench.fraction(), id=bench.mig.id)))
        assert bench.claims.ledger.records.partitions == ()
    finally:
        bench.machine.set_mig_mode(0, True)


@scenario
async def the_sweeper_takes_a_leaked_vnpu_from_beside_a_claims(bench):
    job = bench.bind(bench.vnpu())
    await bench.prepare(job)
    bench.chip.create(VNPU)
    sweeping = new_sweeper(bench)
    assert [(await audited(bench, sweeping))[1].surplus for _ in range(2)] == [(VNPU,), ()]
    bench.delete(job)  # by force, so its containers still run
    assert [(await audited(bench, sweeping))[1].surplus for _ in range(3)] == [(VNPU,)] * 3
    assert list(bench.partitions()) == list(bench.delivered(job).values())


@scenario
async def the_sweeper_makes_room_for_a_claim_that_keeps_trying(bench):
    for _ in range(4):
        bench.chip.create(VNPU)
    job, sweeping = bench.bind(bench.vnpu()), new_sweeper(bench)
    for _ in range(2):
        with pytest.raises(NoRoomYetError):
            await bench.prepare(job)
        scan = bench.hardware.last_scan
        partitioner = bench.hardware.partitioner(bench.npu)
        records = bench.claims.ledger.records
        await sweeping.sweep(partitioner, bench.npu, scan.partitions[bench.npu.id], bench.pods.values(), records)
    await bench.prepare(job)
    assert len(bench.partitions()) == 1


@scenario
async def a_damaged_ledger_costs_no_pod_its_vnpu(bench):
    job = bench.bind(bench.vnpu())
    await bench.prepare(job)
    (bench.paths.host_dir / "dra/claims.json").write_text("")
    await bench.start_agent()
    sweeping = new_sweeper(bench)
    for _ in range(3):
        await audited(bench, sweeping)
    check_delivered(bench, job)
    await bench.unprepare(job)
    bench.delete(job)
    for _ in range(2):
        await audited(bench, sweeping)
    check_nothing_is_left(bench)

    (bench.paths.host_dir / "dra/claims.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="has version 2"):
        await bench.start_agent()


@scenario
async def an_operators_instance_is_blocked_and_neither_used_nor_destroyed(bench):
    job = bench.bind(bench.instance("2g.20gb", 2))
    await bench.prepare(job)
    assert (await audited(bench))[0].mig_blocked == ()
    await bench.reboot(at_boot=lambda: bench.machine.add_instance(0, "2g.20gb", 2))
    with pytest.raises(NoRoomYetError, match="position 2 has an instance that isn't this pod's"):
        await bench.prepare(job)
    await bench.unprepare(job)
    gpu, _ = await audited(bench)
    assert (gpu.mig_blocked, "2g.20gb at 2" in gpu.notes[-1]) == ((2, 3), True)
    check_nothing_is_left(bench, but_for=[("2g.20gb", 2)])

    deleted = bench.bind(bench.instance("3g.40gb", 4))
    await bench.prepare(deleted)
    bench.delete(deleted)
    assert (await audited(bench))[0].mig_blocked == (2, 3, 4, 5, 6, 7)


@scenario
async def a_call_that_hangs_is_answered_and_what_it_makes_later_is_removed(bench):
    hanging, released, create = threading.Event(), threading.Event(), Dcmi.create_vnpu

    def hang(*arguments):
        hanging.set()
        released.wait()
        return create(*arguments)

    running, job = bench.bind(bench.fraction()), bench.bind(bench.vnpu())
    await bench.prepare(running)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dcmi, "create_vnpu", hang)
        preparing = asyncio.create_task(bench.prepare(job))
        await asyncio.to_thread(hanging.wait)
        await bench.unprepare(running)
        preparing.cancel()  # as when the kubelet gives up
        patch.setattr(hardware, "DRIVER_TIMEOUT_S", 0.01)
        with pytest.raises(AliquotError, match="the driver has stopped answering"):
            await bench.prepare(job)
        await bench.unprepare(job)
    released.set()
    await bench.run_a_round()
    check_nothing_is_left(bench)


async def run_all():
    bench = Bench()
    failures = {}
    for name, function in SCENARIOS.items():
        await bench.reset()
        try:
            await asyncio.wait_for(function(bench), 120)
            failures[name] = None
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
