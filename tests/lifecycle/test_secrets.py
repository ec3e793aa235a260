"""A `secure:` value, and one in somebody's Secret, through a stack's whole life: neither is readable anywhere."""

import base64
import gzip
import re
import threading
import zipfile
import zlib
from contextlib import contextmanager, suppress

import psutil
import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.toolchain.locate import cache_root
from tests.support.sources import variant

pytestmark = pytest.mark.long
FIRST, SECOND, THEIRS = "first-9f3a61.invalid", "second-c41b07.invalid", "theirs-77d2e0b5"
NAMESPACE = "node-feature-discovery"
# Besides the image: in a Secret, in a ConfigMap under an innocent key, and in a custom resource.
USES = """
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {value: {{ b64enc .Values.registry }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: notes}
data: {note: "ask {{ .Values.registry }} for it"}
---
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata: {name: rule}
spec: {rules: [{name: rule, labelsTemplate: "from={{ .Values.registry }}"}]}
"""


def forms(marker):
    """Plain, and in base64 at each of the three offsets."""
    tails = (marker.encode()[offset:] for offset in range(3))
    return [marker.encode(), *(base64.b64encode(tail[: len(tail) // 3 * 3]) for tail in tails)]


def opened(path):
    """The file, and whatever is compressed in it."""
    yield (data := path.read_bytes())
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    for text in re.findall(rb"[A-Za-z0-9+/]{60,}=*", data):
        for unpack in (zlib.decompress, gzip.decompress):
            with suppress(ValueError, OSError, EOFError, zlib.error):
                yield unpack(base64.b64decode(text))


@contextmanager
def watching_arguments():
    seen, ended = set(), threading.Event()

    def watch():
        while not ended.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seen.add(" ".join(process.cmdline()))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield seen
    finally:
        ended.set()


def test_no_marker_is_in_state_plans_logs_arguments_the_cache_or_a_bundle(box, stack, tmp_path):
    before, name, printed = box.inventory(), ("--stack", stack.name), []
    for folder, variable in (("cache", "GPU_LIFECYCLE_CACHE"), ("scratch", "TMPDIR")):
        (tmp_path / folder).mkdir()
        stack.variables[variable] = str(tmp_path / folder)
    (tmp_path / "cache/tools").symlink_to(cache_root() / "tools")
    stack.variables["GPU_LIFECYCLE_REPORT"] = str(tmp_path / "report")
    stack.configure({"nfd": variant("nfd", tmp_path / "chart", files={"templates/uses.yaml": USES})})

    def set_secret(marker):
        stack.pulumi("config", "set", "--secret", "--path", "gpu-lifecycle:addons.nfd.values.registry", marker).ok()

    set_secret(FIRST)
    with watching_arguments() as earlier:
        printed.append(stack.pulumi("up", "--yes", "--diff").ok())
        stack.assert_no_changes()
    notes = kinds.CONFIG_MAP.named("notes", NAMESPACE)
    assert box.cluster.get(notes)["data"] == {"note": f"ask {FIRST} for it"}
    (master,) = containers(box.cluster.get(kinds.DEPLOYMENT.named("node-feature-discovery-master", NAMESPACE)))
    assert master["image"].startswith(f"{FIRST}/")
    box.create(kinds.SECRET.new("theirs", NAMESPACE, stringData={"value": THEIRS}))
    box.create(kinds.CONFIG_MAP.new("theirs", NAMESPACE, data={"copy": f"is {THEIRS}"}))
    printed.append(stack.on_cluster("bundle", "--to", tmp_path / "bundle.zip", "--log-lines", "0").ok())
    box.remove(kinds.SECRET.named("theirs", NAMESPACE), kinds.CONFIG_MAP.named("theirs", NAMESPACE))

    set_secret(SECOND)
    with watching_arguments() as later:
        printed.append(stack.cli("plan", *name, "--output", "json").ok())
        printed.append(stack.cli("up", *name, "--yes").ok())
        assert box.cluster.get(notes)["data"] == {"note": f"ask {SECOND} for it"}
        box.patch(notes, {"data": {"note": f"now {SECOND}"}})
        printed.append(stack.cli("plan", *name, "--drift", "--output", "markdown").ok())
        printed.append(stack.cli("config", "show", *name).ok())
        printed.append(stack.pulumi("stack", "export").ok())
        printed.append(stack.cli("destroy", *name, "--yes").ok())

    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    places = {str(path): b"\n".join(opened(path)) for path in files}
    places |= {f"output {index}": result.text.encode() for index, result in enumerate(printed)}
    places["arguments"] = "\n".join({*earlier, *later}).encode()
    assert b"pulumi-resource-kubernetes" in places["arguments"]
    assert b"ask [removed] for it" in places[str(tmp_path / "bundle.zip")]
    wanted = [form for marker in (FIRST, SECOND, THEIRS) for form in forms(marker)]
    assert [(place, form) for place, data in places.items() for form in wanted if form in data] == []
    box.assert_as_before(before)
