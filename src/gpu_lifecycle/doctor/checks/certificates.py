"""Webhooks, converters and APIServices whose pods are ready, and which the API server cannot trust or reach.

The backend is alive, and may be a security control, so `repair` is offered no step.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.discovery import Resource
from gpu_lifecycle.doctor.checks.garbage import stalling_crds, with_stalled_collector
from gpu_lifecycle.doctor.checks.registrations import namespaces_calling
from gpu_lifecycle.doctor.diagnosis import Diagnosis, stays_terminating
from gpu_lifecycle.doctor.probes import probe_api, probe_converter, probe_webhooks
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.install.registrations import INJECTION_SECONDS, bad_certificate
from gpu_lifecycle.model import certificates, kinds
from gpu_lifecycle.model.certificate_faults import Fault, fault_in
from gpu_lifecycle.model.crds import may_hold_old_versions, served_versions
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, holds, name_of, refs
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.model.workloads import has_ready_endpoint, pod_spec, selects

_UNREACHED = re.compile("deadline exceeded|timeout awaiting|i/o timeout|no route to host|Timeout exceeded")


@dataclass(frozen=True)
class Callers:
    """The webhook configurations, CRDs or APIServices that call one Service, and trust one `caBundle`."""

    service: Ref
    bundle: str
    objects: Sequence[Obj]
    hooks: Sequence[Obj]

    @property
    def kind(self) -> Kind:
        return Kind.of(self.objects[0])

    @property
    def question(self) -> str:
        first = f"/{self.hooks[0]['name']}" if self.hooks else ""
        return f"probes/certificates/{Ref.of(self.objects[0]).key}{first}"


def bad_certificates(diagnosis: Diagnosis) -> Iterator[Problem]:
    @cache
    def served(cluster: Cluster) -> list[Resource]:
        return [resource for versions in cluster.rediscover().values() for resource in versions]

    def probe(callers: Callers, cluster: Cluster) -> Obj:
        if not (diagnosis.snapshot.get(callers.service) and has_ready_endpoint(diagnosis.snapshot, callers.service)):
            return {}
        if callers.hooks:
            namespaces = list(diagnosis.snapshot.each(kinds.NAMESPACE))
            error = probe_webhooks(cluster, callers.hooks, served(cluster), namespaces)
        else:
            send = probe_converter if callers.kind == kinds.CRD else probe_api
            error = next(filter(None, (send(cluster, obj) for obj in callers.objects)), None)
        return _verdict(diagnosis, cluster, callers, error)

    def examine(callers: Callers) -> Problem | None:
        with suppress(Unreadable):
            if verdict := diagnosis.snapshot.ask(callers.question, partial(probe, callers)):
                return _problem(diagnosis, callers, verdict) if verdict["fault"] else _unreached(callers, verdict)
        return None

    yield from filter(None, concurrently(examine, _callers(diagnosis)))


def _callers(diagnosis: Diagnosis) -> list[Callers]:
    each = diagnosis.snapshot.each
    calls = [
        *(
            (obj, hook["clientConfig"], hook)
            for k in kinds.WEBHOOKS
            for obj in each(k)
            for hook in obj.get("webhooks") or []
        ),
        *(
            (crd, dig(crd, "spec", "conversion", "webhook", "clientConfig", default={}), None)
            for crd in each(kinds.CRD)
            if len(served_versions(crd)) > 1 or may_hold_old_versions(crd)
        ),
        *(
            (api, api["spec"], None)
            for api in each(kinds.API_SERVICE)
            if holds(api, "Available") and not api["spec"].get("insecureSkipTLSVerify")
        ),
    ]
    groups: dict[tuple[Ref, str, str], list[tuple[Obj, Obj | None]]] = defaultdict(list)
    for obj, client, hook in calls:
        if called := client.get("service"):
            service = kinds.SERVICE.named(called["name"], called["namespace"])
            groups[service, client.get("caBundle", ""), "" if hook else obj["kind"]].append((obj, hook))
    return [
        Callers(service, bundle, list({Ref.of(obj): obj for obj, _ in pairs}.values()), [h for _, h in pairs if h])
        for (service, bundle, _), pairs in groups.items()
    ]


def _verdict(diagnosis: Diagnosis, cluster: Cluster, callers: Callers, error: str | None) -> Obj:
    """The fault, its evidence and whether that is proof; or nothing. A bundle keeps this, and no certificate."""
    if error == "":
        return {}
    bundle, now = certificates.parse(callers.bundle), diagnosis.snapshot.taken_at
    seen, in_bundle = fault_in(error or ""), certificates.bundle_fault(callers.bundle, now)
    if seen:
        return {"fault": (in_bundle or seen).name, "evidence": error, "isProven": True}
    if in_bundle and callers.kind != kinds.API_SERVICE:
        dates = (
            f"Its CA is {some(map(certificates.validity, bundle))}." if bundle else "It is empty, or is not valid PEM."
        )
        # With no CA, the API server falls back on its host's, which cannot be seen from here.
        return {"fault": in_bundle.name, "evidence": dates, "isProven": in_bundle is not Fault.NO_CA}
    if error and _UNREACHED.search(error):
        return {"fault": "", "evidence": error}
    # No call could be made, so the certificate that the pods mount is the best evidence.
    host, faults = f"{callers.service.name}.{callers.service.namespace}.svc", []
    for ref in _mounted_secrets(diagnosis, callers.service) if callers.kind != kinds.API_SERVICE else ():
        with suppress(Unreadable):
            chain = certificates.parse(dig(cluster.get(ref), "data", "tls.crt", default=""))
            # A pod can mount others too, as a client or for its metrics.
            if chain and (certificates.is_for(chain, host) or certificates.is_issued_by(chain, bundle)):
                fault = certificates.serving_fault(chain, bundle, host, now)
                evidence = (
                    f"This is based on {ref}, which its pods mount. That certificate is "
                    f"{certificates.validity(chain[0])}."
                )
                faults.append({"fault": fault.name, "evidence": evidence, "isProven": False} if fault else {})
    return faults[0] if faults and all(faults) else {}


def _mounted_secrets(diagnosis: Diagnosis, ref: Ref) -> list[Ref]:
    service = diagnosis.snapshot.get(ref) or {"metadata": {}}
    volumes = [
        pod_spec(obj).get("volumes") or [] for obj in diagnosis.workloads(ref.namespace) if selects(service, obj)
    ]
    names = {
        name for path, name in leaves(volumes) if tuple(path[-2:]) in (("secret", "secretName"), ("secret", "name"))
    }
    return [kinds.SECRET.named(name, ref.namespace) for name in sorted(names)]


def _unreached(callers: Callers, verdict: Obj) -> Problem:
    """A warning, as one call can time out by chance."""
    finding = Finding(
        "backend-unreachable",
        f"{callers.service} has ready pods, but a call to it timed out",
        cause=verdict["evidence"],
        fix="If this persists, check that firewalls and NetworkPolicies let the control plane reach the pods' port.",
        objects=refs(callers.objects),
        severity=Severity.WARNING,
    )
    return Problem(finding, namespaces=frozenset({callers.service.namespace}))


def _problem(diagnosis: Diagnosis, callers: Callers, verdict: Obj) -> Problem:
    fault, names = Fault[verdict["fault"]], [hook["name"] for hook in callers.hooks]
    held, severity = namespaces_calling(diagnosis, callers.service), Severity.BLOCKER
    if callers.kind == kinds.API_SERVICE:
        subject, effect = some(refs(callers.objects), 3), "requests to that API fail, and no namespace can be deleted"
        held = refs(diagnosis.dying_namespaces.values())
    elif callers.kind == kinds.CRD:
        subject = f"the conversion webhook of {some(map(name_of, callers.objects), 3)}"
        effect = "objects in another version can be neither read nor written"
    elif all(hook.get("failurePolicy") == "Ignore" for hook in callers.hooks):
        subject, effect, severity = (
            f"webhook {some(names, 3)}",
            "it fails open, so writes go unchecked",
            Severity.WARNING,
        )
    else:
        subject, effect = f"webhook {some(names, 3)}", "the writes that it covers are refused"
    age = min(diagnosis.age(obj["metadata"]["creationTimestamp"]) for obj in callers.objects)
    is_new = fault is Fault.NO_CA and age < min(INJECTION_SECONDS, diagnosis.stuck_after)
    severity = severity if verdict["isProven"] and not is_new else Severity.WARNING
    evidence = verdict["evidence"] + (
        " It was created recently, so its CA may not have been injected yet." if is_new else ""
    )
    finding = bad_certificate(subject, fault, evidence, refs(callers.objects), severity)
    chain = (
        *stays_terminating(held),
        effect,
        f"{callers.service} has ready pods, but its certificate {fault.predicate}",
    )
    here = frozenset({callers.service.namespace})
    problem = Problem(finding, chain, holds=held, namespaces=here, webhooks=frozenset(names))
    is_stalling = stalling_crds(diagnosis, kinds.CRD.among(callers.objects))
    return with_stalled_collector(diagnosis, problem) if is_stalling else problem
