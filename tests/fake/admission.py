"""Label selectors, and the admission webhooks that they choose, are evaluated here. A living webhook allows all."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import dig, labels_of, namespace_of
from tests.fake import statuses


def parse_selector(text):
    def expression(term):
        if "=" not in term:
            return {"key": term.lstrip("!"), "operator": "DoesNotExist" if term[0] == "!" else "Exists"}
        key, _, value = term.replace("==", "=").partition("=")
        return {"key": key.rstrip("!"), "operator": "NotIn" if key.endswith("!") else "In", "values": [value]}

    return {"matchExpressions": [expression(term) for term in text.split(",") if term]}


def matches(selector, labels):
    def holds(expression):
        key, operator = expression["key"], expression["operator"]
        found = labels.get(key) in expression["values"] if operator.endswith("In") else key in labels
        return found == (operator in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", ()))
    )


def admit(store, operation, served, subresource, obj):
    if served.kind in kinds.WEBHOOKS:
        return
    resource = f"{served.plural}/{subresource}".rstrip("/")
    request = {"operations": operation, "apiGroups": served.kind.group, "resources": resource}
    for configuration in (each for kind in kinds.WEBHOOKS for each in store.all(kind)):
        for hook in configuration.get("webhooks", ()):
            service = dig(hook, "clientConfig", "service")
            is_binding = service and hook.get("failurePolicy") != "Ignore" and _covers(store, hook, request, obj)
            if is_binding and (why := store.silence_of(service)):
                raise statuses.webhook_failed(hook["name"], why)


def _covers(store, hook, request, obj):
    def has(listed, value):
        return value in listed or "*/*" in listed or ("*" in listed and "/" not in value)

    if not any(all(has(rule[key], value) for key, value in request.items()) for rule in hook.get("rules", ())):
        return False
    namespace = obj if obj["kind"] == "Namespace" else store.get(kinds.NAMESPACE.named(namespace_of(obj)))
    is_in_scope = not namespace or matches(hook.get("namespaceSelector", {}), labels_of(namespace))
    return is_in_scope and matches(hook.get("objectSelector", {}), labels_of(obj))
