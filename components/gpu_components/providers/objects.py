"""Providers for the objects that need more care than pulumi-kubernetes gives."""

import time
from contextlib import AbstractContextManager, nullcontext

from pulumi import dynamic

from gpu_components.providers.base import Props, Provider, reporting, run_of, session_of
from gpu_components.providers.guards import drain_once
from gpu_components.providers.run import RUN
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.apply import apply_own
from gpu_lifecycle.install.crds import install_crd
from gpu_lifecycle.install.drift import drifted_fields, fields_taken_back
from gpu_lifecycle.install.namespaces import ensure_namespace, is_as_planned
from gpu_lifecycle.install.registrations import await_answer, silence
from gpu_lifecycle.model import kinds, ownership
from gpu_lifecycle.model.errors import ConverterDown, DeadlineError, Refused
from gpu_lifecycle.model.managed import path_text
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, is_terminating, name_of
from gpu_lifecycle.model.packing import unpack
from gpu_lifecycle.review.drift import others_paths
from gpu_lifecycle.teardown.namespaces import remove_namespace
from gpu_lifecycle.teardown.resources import remove_crd, remove_own, remove_resource


class ObjectProvider(Provider):
    """Holds one object. A refresh lists its drifted fields in the output `drift`."""

    goes_by_markers = True
    content: tuple[str, ...] = ("manifest",)  # The inputs that end up in the object.

    def key(self, props: Props) -> str:
        return self.subject(props)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        run = run_of(news)
        # Only Preflight decides what is restored. A refresh, which has no `check`, asks to show what it has found.
        if self.key(olds) in run.restoring.keys or ("drift" in olds and self._key(news) not in run.declared):
            return dynamic.DiffResult(changes=True)
        result = super().diff(_id, olds, news)
        if result.changes and run.update and self._keeps_edits(news) and not self.is_left_alone(olds, news):
            with reporting():  # This update will undo them all the same.
                session_of(news).judge(run.update.drift.blockers)
        return result

    def is_left_alone(self, olds: Props, news: Props) -> bool:
        """A new timeout or kubeconfig is no reason to undo someone's edits."""
        return self._keeps_edits(news) and all(olds.get(key) == news[key] for key in self.content)

    def _keeps_edits(self, props: Props) -> bool:
        run, key = run_of(props), self.key(props)
        return bool(run.update and key in run.update.drift.keys and key not in run.restoring.keys)

    def restoring(self, session: Session, obj: Obj) -> AbstractContextManager[object]:
        return fields_taken_back(session, obj) if Ref.of(obj).key in RUN.of(session).restoring.keys else nullcontext()


class ManifestProvider(ObjectProvider):
    """Holds its object under `manifest`, and notices when it is missing or another version."""

    def observe(self, session: Session, props: Props) -> Props:
        return {"drift": drifted_fields(session, props["manifest"])}

    def subject(self, props: Props) -> str:
        return Ref.of(props["manifest"]).key

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        ref = Ref.of(props["manifest"]).at_any_version()
        try:
            live = session.cluster.get(ref, metadata_only=True)
        except ConverterDown:
            return False  # The run that fixes the converter must be able to start.
        return live is None or is_terminating(live) or not self.is_as_planned(session, props, live)

    def is_as_planned(self, session: Session, props: Props, live: Obj) -> bool:
        """A killed update can have taken effect without reaching state."""
        planned = annotations_of(props["manifest"]).get(ownership.CONTENT_DIGEST)
        return planned in (None, annotations_of(live).get(ownership.CONTENT_DIGEST))


class NamespaceProvider(ManifestProvider):
    """A namespace, which is created, or borrowed if it exists."""

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return super().has_drifted(session, {**props, "borrowedLabels": olds.get("borrowedLabels")}, olds)

    def is_as_planned(self, session: Session, props: Props, live: Obj) -> bool:
        return is_as_planned(session, props["manifest"], live, props["borrowedLabels"] or ())

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        with self.restoring(session, props["manifest"]):
            return {"borrowedLabels": ensure_namespace(session, props["manifest"])}

    def remove(self, session: Session, props: Props) -> None:
        remove_namespace(session, name_of(props["manifest"]))


class CustomObjectProvider(ManifestProvider):
    """A custom resource. Its deletion is checked, and waits for its controller."""

    recreates = True

    def apply(self, session: Session, props: Props, olds: Props) -> None:
        with self.restoring(session, props["manifest"]):
            apply_own(session, props["manifest"], props["timeout"])
        if olds:
            RUN.of(session).edited[Ref.of(props["manifest"])] = time.monotonic()

    def remove(self, session: Session, props: Props) -> None:
        ref, install = Ref.of(props["manifest"]), ownership.install_of(props["manifest"])
        drain_once(session, install, [kind.key for kind in (kinds.SERVICE, *kinds.REGISTRATIONS)], (), props["timeout"])
        remove_resource(session, ref, props["timeout"])


class RegistrationProvider(ManifestProvider):
    """A webhook configuration or APIService. It counts as created once a real request has passed through it."""

    recreates = True

    def apply(self, session: Session, props: Props, olds: Props) -> None:
        manifest, ref = props["manifest"], Ref.of(props["manifest"])
        probe = CATALOG[ownership.install_of(manifest)].controller.webhook_probe
        with self.restoring(session, manifest):
            apply_own(session, manifest, props["timeout"], force=True)
        if props.get("awaitsHooks"):
            return
        advice = "Look at the controller's log, then run again."
        try:
            await_answer(ref, "to answer", lambda: silence(session.cluster, ref, probe), props["timeout"], advice)
        except (DeadlineError, Refused):
            # A failed create never reaches state, and would go on refusing everyone's requests.
            if not olds:
                remove_own(session, [ref], props["timeout"], "it never answered a request")
            raise

    def remove(self, session: Session, props: Props) -> None:
        remove_own(session, [Ref.of(props["manifest"])], props["timeout"])


class CrdProvider(ObjectProvider):
    """A CRD. Its body is compressed and stays out of the outputs, so diffs and policies read its `summary`."""

    input_only = ("body",)
    content = ("digest", "install", "keep")

    def subject(self, props: Props) -> str:
        return str(props["name"])

    def key(self, props: Props) -> str:
        return kinds.CRD.named(props["name"]).key

    def observe(self, session: Session, props: Props) -> Props:
        """A refresh is not given the body, so this goes by who has written the CRD's fields."""
        live = session.cluster.get(kinds.CRD.named(props["name"]), metadata_only=True)
        paths = others_paths(live, only_tools=True) if live and ownership.owned_by(live, session.stack) else ()
        return {"drift": list(map(path_text, paths))}

    def apply(self, session: Session, props: Props, olds: Props) -> None:
        crd = unpack(props["body"])
        markers = ownership.marked(kinds.CRD.new(props["name"]), session.stack, props["install"])["metadata"]
        annotations = {ownership.CONTENT_DIGEST: props["digest"], ownership.KEEP: str(props["keep"]).lower()}
        metadata = {"labels": markers["labels"], "annotations": markers["annotations"] | annotations}
        with self.restoring(session, crd):
            install_crd(session, crd, metadata, adopt=props["adopt"], timeout=props["timeout"])

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        update = RUN.of(session).update
        if update and update.crd_digests.get(props["name"]) == props["digest"]:
            return False
        live = session.cluster.get(kinds.CRD.named(props["name"]), metadata_only=True)
        if live is None or is_terminating(live):
            return True
        is_current = annotations_of(live).get(ownership.CONTENT_DIGEST) == props["digest"]
        return ownership.owned_by(live, session.stack) and not is_current

    def remove(self, session: Session, props: Props) -> None:
        remove_crd(session, kinds.CRD.named(props["name"]), props["timeout"])
