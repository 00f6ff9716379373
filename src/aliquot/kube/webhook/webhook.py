"""The mutating admission webhook."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from aliquot.kube.client.api import Api
from aliquot.kube.objects.injection import CPU_PODS_SUFFIX, WEBHOOK_PATH
from aliquot.kube.server.bodies import decode_body, read_body
from aliquot.kube.server.serving import application, json_response
from aliquot.kube.webhook.backlog import Backlog
from aliquot.kube.webhook.claim_specs import look_up_specs
from aliquot.kube.webhook.cpu_pods import route_cpu_pod
from aliquot.kube.webhook.mutation import Json, mutate_ephemeral, mutate_pod
from aliquot.kube.webhook.old_agents import OldAgents
from aliquot.kube.webhook.rank_table import add_rank_table, claim_warnings
from aliquot.kube.webhook.right_sizing import PublishedCuts, concerns_right_sizing, right_size
from aliquot.podspec.claim_requests import ClaimSpec
from aliquot.podspec.pod import ApiObject, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert
from aliquot.support.errors import InputError

_MAX_WARNINGS = 50
_MAX_REASON_LENGTH = 2000
# As the API server writes a review, its uid comes before the pod.
_UID = re.compile(rb'"request":\s*\{\s*"uid":\s*"([\w-]+)"')
_UID_WITHIN_BYTES = 1000


class _AdmissionRequest(ApiObject, frozen=True):
    uid: str
    object: Json
    old_object: Json | None = None
    sub_resource: str = ""
    namespace: str = ""


class _AdmissionReview(ApiObject, frozen=True):
    request: _AdmissionRequest


def webhook_app(
    reader: PodReader,
    backlog: Backlog | None = None,
    old_agents: OldAgents | None = None,
    api: Api | None = None,
    cuts: PublishedCuts | None = None,
) -> web.Application:
    """With a `backlog`, CPU pods are sent to our scheduler only while that is moving.

    With `old_agents`, device pods get a volume for their counters while such an agent may exist.
    With an `api`, a pod whose claims are all other drivers' is left to its own scheduler.
    With `cuts`, the pods that opt in are right-sized.
    """
    published = cuts or PublishedCuts()

    async def mutate(request: web.Request) -> web.Response:
        body = await read_body(request)
        with_counters = old_agents is not None and old_agents.may_exist()
        return _reply(await _answer(body, reader, api, published, with_counters=with_counters))

    async def route(request: web.Request) -> web.Response:
        body = await read_body(request)
        asked = decode_body(body, _AdmissionReview).request
        response = {"uid": asked.uid, "allowed": True}
        if backlog is None or backlog.is_moving():
            response |= _routing(asked.object)
        return _reply(response)

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = application()
    app.add_routes(
        [web.post(WEBHOOK_PATH, mutate), web.post(WEBHOOK_PATH + CPU_PODS_SUFFIX, route), web.get("/healthz", health)]
    )
    return app


def _reply(response: dict[str, Any]) -> web.Response:
    return json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


def _routing(original: Json) -> dict[str, Any]:
    """Return the patch that sends a CPU pod to our scheduler, if it is to go there."""
    # A pod that can't be read stays with its own scheduler. Refusing it is up to the other registrations.
    with suppress(InputError, AttributeError, LookupError, TypeError, RecursionError):
        edited = _copy(original)
        route_cpu_pod(edited)
        return _patch_fields(original, edited)
    return {}


async def _answer(
    body: bytes, reader: PodReader, api: Api | None, cuts: PublishedCuts, *, with_counters: bool
) -> dict[str, Any]:
    """Return the AdmissionResponse. Raise an HTTP error only if the request's uid can't be found."""
    try:
        asked = decode_body(body, _AdmissionReview).request
        specs = await _claim_specs(asked, api) if api and reader.config.dra.enabled else {}
        return {"uid": asked.uid, **_review(asked, reader, specs, cuts, with_counters=with_counters)}
    except web.HTTPClientError as error:
        problem = error
    except (AttributeError, LookupError, TypeError, RecursionError):
        problem = web.HTTPBadRequest(text="malformed request: not a pod\n")
    if uid := _UID.search(body, endpos=_UID_WITHIN_BYTES):
        # After an HTTP error the API server would admit a pod that asks for no device, with its image's variables.
        return {"uid": uid[1].decode(), **_refusal(f"Aliquot can't read this pod: {problem.text}".strip())}
    raise problem


async def _claim_specs(asked: _AdmissionRequest, api: Api) -> dict[str, ClaimSpec]:
    if asked.sub_resource or not asked.object["spec"].get("resourceClaims"):
        return {}
    try:
        pod = convert(asked.object, Pod)
    except InputError:
        return {}  # The review refuses it.
    return await look_up_specs(api, asked.namespace, pod)


def _refusal(reason: str) -> dict[str, Any]:
    return {"allowed": False, "status": {"code": 400, "message": reason[:_MAX_REASON_LENGTH]}}


def _review(
    asked: _AdmissionRequest,
    reader: PodReader,
    claim_specs: dict[str, ClaimSpec],
    cuts: PublishedCuts,
    *,
    with_counters: bool,
) -> dict[str, Any]:
    def admitted(edited: Json, warnings: list[str]) -> dict[str, Any]:
        if asked.sub_resource == "ephemeralcontainers":
            warnings += mutate_ephemeral(edited, asked.old_object or {})
        else:
            warnings += mutate_pod(edited, reader, with_counters=with_counters, claim_specs=claim_specs)
            warnings += add_rank_table(edited, reader)
            if claim_specs:
                warnings += claim_warnings(edited, claim_specs, reader)
        distinct_warnings = list(dict.fromkeys(warnings))
        return {"allowed": True, "warnings": distinct_warnings[:_MAX_WARNINGS], **_patch_fields(asked.object, edited)}

    if not asked.sub_resource and concerns_right_sizing(asked.object):
        # A pod that would be refused once it is cut is judged as it was written.
        with suppress(InputError):
            cut = _copy(asked.object)
            return admitted(cut, right_size(cut, asked.namespace, reader, cuts))
    try:
        return admitted(_copy(asked.object), [])
    except InputError as refusal:
        return _refusal(str(refusal))


def _copy(pod: Json) -> Json:
    return msgspec.json.decode(msgspec.json.encode(pod), type=Json)  # Many times faster than deepcopy.


def _patch_fields(original: Json, edited: Json) -> dict[str, Any]:
    patch = _json_patch(original, edited)
    if not patch:
        return {}
    # msgspec writes bytes as base64, which is what the field takes.
    return {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}


def _json_patch(original: Json, edited: Json) -> list[Json]:
    """Return an operation for each field of the metadata and the spec that was edited, which replaces it whole."""
    operations = []
    for section in ("metadata", "spec"):
        for key, value in edited.get(section, {}).items():
            if value != original[section].get(key):
                operations.append({"op": "add", "path": f"/{section}/{key}", "value": value})
    return operations
