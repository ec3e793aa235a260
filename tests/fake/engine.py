"""This stand-in for Pulumi's engine drives the real program and the real dynamic providers, one step at a time.

It behaves as `--skip-preview` does, but for refusing at once to delete what is protected. It runs nothing in parallel,
so it shows what each step decides. Whether the graph orders the steps is a question for the real engine.
"""

import hashlib
import io
import json
import sys
import traceback
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import cache

import pytest
from pulumi import dynamic

from gpu_components import resources
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.objects import dig
from tests.fake import plain, process
from tests.fake.addons import manifest_text
from tests.fake.cluster import CONTEXT, KILLED
from tests.fake.faults import Killed
from tests.fake.plain import StepError
from tests.fake.program import PROJECT, Program, layers, to_wire
from tests.support.stacks import Result

_REPLACED = " (replaced)"  # Ends the key in state of an old copy that is still to be deleted.


@cache
def _provider(token):
    classes = [resources.Dynamic]
    for each in classes:
        classes += each.__subclasses__()
    return next((each.provider_class() for each in classes if getattr(each, "token", "") == token), None)


def _is_named(urn, names):
    """A name is a URN or its end, such as `FinalizerDrain::kueue` or `ClusterQueue.kueue.x-k8s.io/main`."""
    return any(urn == name or urn.endswith(f":{name}") for name in names)


class FakeStack:
    """Each has a state of its own, even if it shares its name and its cluster with another."""

    def __init__(self, fake, name="test"):
        fake.stacks += 1
        self.fake, self.name, self.serial = fake, name, fake.stacks
        self.root = fake.folder / f"project-{self.serial}"
        self.root.mkdir(exist_ok=True)
        (self.root / "Pulumi.yaml").write_text(f"name: {PROJECT}\nruntime: python\n")
        self.state, self.draws = {}, 0
        self.options = {}  # The platform's resource options.
        self.configure({})

    def configure(self, addons, **settings):
        """An add-on is a list of objects, or its settings, in which `manifests` and `objects` may be such lists."""

        def as_files(addon):
            addon = dict(addon) if isinstance(addon, dict) else {"manifests": addon}
            if isinstance(addon.get("manifests"), list):
                addon["manifests"] = self._file(addon["manifests"])
            if any(isinstance(each, dict) for each in addon.get("objects", ())):
                addon["objects"] = [self._file(addon["objects"])]
            return addon

        cluster = {"context": CONTEXT, "kubeconfig": "../kubeconfig"}
        self.config = {
            "cluster": cluster,
            "addons": {name: as_files(each) for name, each in addons.items()},
            **settings,
        }
        return self

    def _file(self, objects):
        """The name follows from the content, so that a restored configuration finds its files."""
        text = manifest_text(objects)
        name = f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.yaml"
        (self.root / name).write_text(text)
        return name

    def snapshot(self):
        return dict(self.state), self.draws, self.config

    def restore(self, snapshot):
        self.state, self.draws, self.config = dict(snapshot[0]), *snapshot[1:]

    def urn(self, name):
        [found] = [urn for urn in self.state if _is_named(urn, [name])]
        return found

    def outputs(self, name):
        return json.loads(self.state[self.urn(name)].outputs)

    def rename(self, name, new_name):
        """State then looks as if an earlier program had called the resource `new_name`, and this one has no alias."""
        old = self.urn(name)
        new = f"{old.removesuffix(self.state[old].name)}{new_name}"
        self.state[new] = changed(self.state.pop(old), urn=new, name=new_name)
        for key, each in self.state.items():
            if old in each.needs:
                self.state[key] = changed(each, needs=each.needs - {old} | {new})

    def start_up(self, *, replace=(), target=(), dependents=False, allow=""):
        return Run(self, "up", replace, target, dependents, allow)

    def start_destroy(self, *, target=(), dependents=True, allow=""):
        return Run(self, "destroy", (), target, dependents, allow)

    def refresh(self):
        return Run(self, "refresh", (), (), False, "").finish()

    def up(self, **options):
        return self.start_up(**options).finish()

    def destroy(self, **options):
        return self.start_destroy(**options).finish()

    def random_bytes(self, size):
        """What a provider draws differs from stack to stack and repeats from test to test, so graphs can be reused."""
        self.draws += 1
        return hashlib.shake_256(f"{self.serial}/{self.draws}".encode()).digest(size)


@dataclass(frozen=True)
class Checkpoint:
    step: str  # The one that comes next.
    reads: int  # How many the product has made before it.
    saved: tuple


class Run:
    """A run is a queue of steps. The steps of two runs may be interleaved."""

    def __init__(self, stack, command, replace, target, dependents, allow):
        self.stack, self.fake = stack, stack.fake
        self._replace, self._target, self._dependents, self._allow = replace, target, dependents, allow
        flags = [("--replace", name) for name in replace] + [("--target", name) for name in target]
        full = {name: urn for _, name in flags for urn in stack.state if _is_named(urn, [name])}
        arguments = [command, *(word for flag, name in flags for word in (flag, full.get(name, name)))]
        arguments += ["--target-dependents"] if target and dependents else []
        self._globals = process.leave(process.new_process(arguments))
        self._todo = (({"up": "prepare", "destroy": "schedule_deletes", "refresh": "refresh"}[command],),)
        self._seen = frozenset()  # What the program has declared so far.
        self._chosen = frozenset()  # Those of them that the run may change.
        self._text, self._code = "", 0
        self.operations = ()  # (operation, URN) of each change to a resource that is no component.

    def checkpoint(self):
        own = {**vars(self), "_globals": process.copied(self._globals)}
        name, *details = self._todo[0] if self._todo else ("end",)
        step = " ".join(
            [name, *(getattr(each, "urn", each) for each in details if isinstance(each, str) or hasattr(each, "urn"))]
        )
        return Checkpoint(step, self.fake.api.reads, (self.fake.snapshot(), self.stack.snapshot(), own))

    def restore(self, checkpoint):
        cluster, stack, own = checkpoint.saved
        self.fake.restore(cluster)
        self.stack.restore(stack)
        vars(self).update(own, _globals=process.copied(own["_globals"]))
        return self

    def record(self):
        """Runs to the end, and returns the checkpoint before each step."""
        checkpoints = []
        while self._todo:
            checkpoints.append(self.checkpoint())
            self.step()
        return checkpoints

    def finish(self):
        while self.step():
            pass
        return self.result()

    def result(self):
        """What the run has done and said so far."""
        return Result(self._code, "".join(f"{verb} {urn}\n" for verb, urn in self.operations), self._text)

    def step(self):
        """Returns whether steps are left."""
        if self._todo:
            (name, *details), self._todo = self._todo[0], self._todo[1:]
            with self._in_process():
                following = getattr(self, f"_{name}")(*details)
                self._todo = (*(following or ()), *self._todo)
        return bool(self._todo)

    @contextmanager
    def _in_process(self):
        process.enter(self._globals)
        said = io.StringIO()
        with pytest.MonkeyPatch.context() as patches, redirect_stderr(said):
            patches.setenv("GPU_LIFECYCLE_ALLOW", self._allow)
            patches.setattr(sys, "tracebacklimit", 1000, raising=False)
            patches.setattr(sys.modules["os"], "urandom", self.stack.random_bytes)
            patches.setattr(sys.modules["random"], "_urandom", self.stack.random_bytes)
            try:
                yield
            except Killed:
                self._todo, self._code, self.fake.api.is_killed = (), KILLED, False
            except Exception as error:
                is_message = type(error) is Exception or isinstance(error, LifecycleError | StepError)
                said.write(f"error: {error}\n" if is_message else traceback.format_exc())
                self._todo, self._code = (), 1
        self._text += said.getvalue()
        self._globals = process.leave(self._globals)

    def _refresh(self):
        """Only the dynamic resources are read. The stand-in for pulumi-kubernetes never looks at the cluster."""
        for urn, old in self.stack.state.items():
            if provider := _provider(old.type):
                outputs = _stored(provider.read(old.id, json.loads(old.outputs)).outs, old)
                self.stack.state[urn] = changed(old, outputs=outputs)
                if provider.diff(old.id, json.loads(outputs), json.loads(old.inputs)).changes:
                    self._note("update", old)

    def _prepare(self):
        program = Program(self.stack.name, self.stack.root, self.stack.config, self.stack.options)
        return [*(("register", each) for each in program.head()), ("declare", program), ("schedule_deletes",)]

    def _declare(self, program):
        [urn] = [each.urn for each in program.head() if each.type == resources.Preflight.token]
        preflight = self.stack.state.get(urn)
        if not preflight:
            raise StepError("Preflight is not in state, and was not specified in the --target list")
        return [("register", each) for each in program.graph(preflight.outputs) if each.urn not in self._seen]

    def _is_targeted(self, resource):
        follows = self._dependents and not self._chosen.isdisjoint(resource.needs)
        return not self._target or follows or _is_named(resource.urn, [*self._target, *self._replace])

    def _register(self, new):
        state = self.stack.state
        if alias := new.urn not in state and next((urn for urn in new.aliases if urn in state), None):
            state[new.urn] = changed(state.pop(alias), urn=new.urn)
        old = state.get(new.urn)
        self._seen |= {new.urn}
        if not self._is_targeted(new) and new.type != "pulumi:pulumi:Stack":
            return None
        self._chosen |= {new.urn} if self._is_targeted(new) else set()
        if missing := sorted(new.needs - state.keys()):
            raise StepError(f"{new.urn} depends on {missing[0]}, which was not specified in the --target list")
        if old and not self._must_replace(old, new):
            return self._compare(old, new)
        return self._make(old, new, new.delete_before_replace)

    def _must_replace(self, old, new):
        is_triggered = None not in (old.trigger, new.trigger) and old.trigger != new.trigger
        follows = any(("replace", urn) in self.operations for urn in new.replace_with)
        return is_triggered or follows or _is_named(new.urn, self._replace)

    def _checked(self, olds, new):
        if not (provider := _provider(new.type)):
            return new
        result = provider.check(json.loads(olds), json.loads(new.inputs))
        if result.failures:
            raise StepError("\n".join(failure.reason for failure in result.failures))
        return changed(new, inputs=to_wire(result.inputs))

    def _compare(self, old, declared):
        new = self._checked(old.inputs, declared)
        if provider := _provider(new.type):
            diff = provider.diff(old.id, json.loads(old.outputs), json.loads(new.inputs))
        else:
            inputs = [json.loads(each.inputs) for each in (old, new)]
            moved = [
                path for path in new.replace_on_changes if len({repr(dig(i, *path.split("."))) for i in inputs}) > 1
            ]
            diff = dynamic.DiffResult(changes=old.outputs != new.inputs, replaces=moved)
        if diff.replaces:
            return self._make(old, declared, new.delete_before_replace or diff.delete_before_replace)
        if diff.changes or (diff.changes is None and old.inputs != new.inputs):
            return [("update", new)]
        self.stack.state[new.urn] = changed(new, id=old.id, outputs=old.outputs)
        return None

    def _make(self, old, declared, deletes_first):
        new = self._checked("{}", declared)
        if not old:
            return [("create", new, "create")]
        if old.protect:
            raise StepError(f"unable to replace resource {old.urn}, as it is currently marked for protection")
        followers = [key for key, each in self.stack.state.items() if old.urn in each.replace_with]
        first = [("delete", key) for key in (*followers, old.urn)] if deletes_first else []
        return [*first, ("create", new, "replace")]

    def _create(self, new, operation):
        state, is_ready = self.stack.state, True
        if provider := _provider(new.type):
            result = provider.create(json.loads(new.inputs))
            new = changed(new, id=result.id, outputs=_stored(result.outs, new))
        else:
            new, is_ready = self._apply(new)
        if new.urn in state:
            state[f"{new.urn}{_REPLACED}{len(state)}"] = state[new.urn]
        self._save(operation, new, is_ready)

    def _update(self, new):
        old, is_ready = self.stack.state[new.urn], True
        if provider := _provider(new.type):
            result = provider.update(old.id, json.loads(old.outputs), json.loads(new.inputs))
            new = changed(new, id=old.id, outputs=_stored(result.outs, new))
        else:
            new, is_ready = self._apply(new)
        self._save("update", new, is_ready)

    def _apply(self, new):
        """An object that never became ready is in state all the same, and the next run updates it."""
        is_ready = not new.type.startswith("kubernetes:") or plain.apply(self.fake, new.inputs)
        return changed(new, outputs=new.inputs if is_ready else "{}"), is_ready

    def _save(self, operation, new, is_ready):
        self.stack.state[new.urn] = new
        self._note(operation, new)
        if not is_ready:
            raise StepError(f"timed out waiting for {new.name} to be ready")

    def _note(self, operation, resource):
        if _provider(resource.type) or resource.type.startswith("kubernetes:"):
            self.operations += ((operation, resource.urn),)

    def _schedule_deletes(self):
        state = self.stack.state
        going = {key: each for key, each in state.items() if key not in self._seen}
        if self._target:
            going = self._narrowed(going)
        if protected := [each.urn for each in going.values() if each.protect]:
            raise StepError(f"resource {protected[0]} cannot be deleted because it is protected")
        keys = {id(each): key for key, each in going.items()}
        return [("delete", keys[id(each)]) for layer in reversed(layers(going.values())) for each in layer]

    def _narrowed(self, going):
        if unknown := [name for name in self._target if not any(_is_named(urn, [name]) for urn in self.stack.state)]:
            raise StepError(f"Target '{unknown[0]}' could not be found in the stack")
        urns = {each.urn for each in going.values() if _is_named(each.urn, [*self._target, *self._replace])}
        while more := {each.urn for each in going.values() if not urns.isdisjoint(each.needs)} - urns:
            if not self._dependents:
                raise StepError(f"{min(more)} will be destroyed but was not specified in the --target list")
            urns |= more
        return {key: each for key, each in going.items() if each.urn in urns}

    def _delete(self, key):
        old = self.stack.state[key]
        if not old.retain and (provider := _provider(old.type)):
            provider.delete(old.id, json.loads(old.outputs))
        elif not old.retain and old.type.startswith("kubernetes:"):
            plain.delete(self.fake, old.inputs)
        del self.stack.state[key]
        self._note("delete", old)


def _stored(outputs, resource):
    return to_wire({**(outputs or {}), "__provider": json.loads(resource.inputs)["__provider"]})


def before_read(checkpoints, read):
    """The checkpoint before the step that makes the read of that running number."""
    return next(each for each in reversed(checkpoints) if each.reads < read)
