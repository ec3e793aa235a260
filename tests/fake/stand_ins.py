"""The sandbox's own stand-ins run on the fake's store through this view, which has the methods of their `World`."""

from gpu_lifecycle.model.objects import Ref, is_terminating
from tests.fake.acts import conditions, has_room_for, report


class StoreWorld:
    """It is also its own `cluster`. Its writes pass no webhook, and a write that could not succeed is dropped."""

    def __init__(self, store):
        self._store, self.cluster = store, self
        self.all, self.get = store.all, store.get

    def serves(self, kind):
        return kind in self._store.routes.by_kind

    def require(self, wanted):
        """Nothing is cached here."""

    def expect(self, written):
        return written

    def resource(self, kind):
        return self._store.routes.by_kind.get(kind)

    def apply(self, obj, *, force, manager):
        if self.get(Ref.of(obj)) or has_room_for(self._store, Ref.of(obj)):
            return self._store.apply(obj, manager, force=force)
        return None

    def patch(self, obj, changes, *, subresource, unchanged, manager):
        live = self.get(Ref.of(obj))
        if not live or (unchanged and live["metadata"]["resourceVersion"] != obj["metadata"]["resourceVersion"]):
            return None
        return self._store.patch(Ref.of(obj), changes, manager)

    def delete(self, obj):
        if (live := self.get(Ref.of(obj))) and not is_terminating(live):
            self._store.delete(Ref.of(obj))

    def evict(self, pod):
        marked = conditions(self._store, pod, DisruptionTarget=(True, "EvictionByEvictionAPI"))
        report(self._store, pod, conditions=marked)
        self.delete(pod)
