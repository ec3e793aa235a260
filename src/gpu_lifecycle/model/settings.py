"""This module defines and checks the stack file's settings, which are camelCase in YAML and snake_case in Python.

`make docs` copies the docstring under each field into the settings page and the JSON Schema.
"""

import base64
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WrapValidator,
    field_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gpu_lifecycle.model.findings import Waiver, require_bindable, require_waivable
from gpu_lifecycle.model.managed import FieldPath, parse_path
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.text import suggest

MASKED = "[secret]"
REMOVED = "removed"
NAME = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
FINALIZER = r"([a-z0-9.-]+/)?[A-Za-z0-9][\w.-]*"
DURATION = r"(\d+[hms])+|\d+"
NOT_A_PATH = (
    "takes the path of a file, but seems to contain a file's content, which is not shown as it may be secret. Save "
    "the content in a file, and give that file's path"
)
# What YAML or JSON has and paths lack, a long run of base64, and a name too long for a file.
_CONTENT = re.compile(r'[{"]|:\s|apiVersion:|[A-Za-z0-9+/]{128}|[^/:]{256}|[^:]{4096}')


def is_file_content(paths: str) -> bool:
    """Tell whether a file's text, plain or base64, was given in place of paths. It must not be shown or stored."""
    if re.search(r"[\x00-\x1f]", paths):
        return True
    missing = [path for path in paths.split(os.pathsep) if not os.path.exists(os.path.expanduser(path))]  # noqa: PTH110, PTH111
    starts = (re.match(r"\s*((?:[A-Za-z0-9+/]{4}){2,16})", path) for path in missing)
    decoded = (base64.b64decode(start[1]) for start in starts if start)
    return bool(_CONTENT.search(os.pathsep.join(missing))) or any(text.isascii() and b":" in text for text in decoded)


def _paths(value: Any) -> Any:
    if isinstance(value, dict) or (isinstance(value, str) and is_file_content(value)):
        raise ValueError(f"this {NOT_A_PATH}")
    return value


def _text_version(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"YAML read this version as the number {value}. Write it in quotes")
    return value


def to_seconds(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(DURATION, value)):
        raise ValueError(f"'{value}' is not a duration. Write seconds, or a form like 90s, 10m or 1h30m")
    if isinstance(value, str):
        units = {"h": 3600, "m": 60, "s": 1, "": 1}
        return sum(int(number) * units[unit] for number, unit in re.findall(r"(\d+)([hms]?)", value))
    return value


class _Matching:
    """This annotation requires a text to match a pattern, both in validation and in the JSON Schema."""

    def __init__(self, pattern: str, expected: str) -> None:
        self.pattern, self.expected = pattern, expected

    def _check(self, value: str) -> str:
        if not re.fullmatch(self.pattern, value):
            raise ValueError(f"'{value}' is not {self.expected}")
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return AfterValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return handler(schema) | {"pattern": f"^({self.pattern})$", "patternErrorMessage": f"Write {self.expected}."}


def _path_or_object(value: Any) -> Any:
    if not value or not isinstance(value, str | dict):
        raise ValueError("this must be the path of a file or folder, or a Kubernetes object")
    return value


def same_version(first: str, second: str) -> bool:
    return first.removeprefix("v") == second.removeprefix("v")


# A Pulumi Output passes for now. The component that is given it validates the settings again, once it has the value.
_OR_OUTPUT = WrapValidator(lambda value, validate: value if hasattr(type(value), "is_known") else validate(value))
Text = Annotated[str, Field(min_length=1)]
Version = Annotated[
    str,
    _Matching(r"v?\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?", "an exact version such as 0.17.0"),
    BeforeValidator(_text_version),
]
Name = Annotated[str, _Matching(NAME, "a name of at most 63 characters from a-z, 0-9 and '-'")]
Digest = Annotated[str, _Matching(r"(sha256:)?[0-9a-fA-F]{64}", "a SHA-256 digest")]
Repository = Annotated[str, _Matching(r"(https?|oci)://\S+", "an https:// or oci:// address")]
Registry = Annotated[
    str,
    _Matching(r"[A-Za-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*/*", "a registry such as mirror.example:5000/gpu, with no scheme"),
    BeforeValidator(lambda value: value.rstrip("/") if isinstance(value, str) else value),
]
ObjectName = Annotated[str, _Matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name of a-z, 0-9, '.' and '-'")]
Finalizer = Annotated[str, _Matching(FINALIZER, "the name of a finalizer, such as example.org/cleanup")]
Seconds = Annotated[int, Field(gt=0, le=86400), BeforeValidator(to_seconds)]


class Settings(BaseModel):
    """Every section of the stack file builds on this, which refuses unknown keys and takes null as unset."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True, hide_input_in_errors=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        spellings = [to_camel(name) for name in cls.model_fields]
        for key in data:
            if key not in spellings and key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), spellings)}")
        return {key: value for key, value in data.items() if value is not None}


class ClusterSettings(Settings):
    """These settings name the one cluster that a stack belongs to."""

    context: Text | None = None
    """The kubeconfig context. It is required unless `inCluster` is set, because the current context is never
    assumed."""
    kubeconfig: Annotated[Text, BeforeValidator(_paths)] | None = None
    """The path of the kubeconfig. The default is the variable `KUBECONFIG`, or else `~/.kube/config`."""
    in_cluster: bool = False
    """Connect with the service account of the pod in which Pulumi runs. It excludes `context` and `kubeconfig`."""
    uid: Text | None = None
    """The UID of the cluster's `kube-system` namespace. Any other cluster is refused. If you leave it out, the stack is
    bound to the cluster of its first `up`."""

    @model_validator(mode="after")
    def _names_one_cluster(self) -> Self:
        if self.in_cluster and (self.context or self.kubeconfig):
            raise ValueError("`inCluster: true` takes no `context` or `kubeconfig`. Remove one or the other")
        if not self.in_cluster and not self.context:
            raise ValueError("set `context`, or `inCluster: true`. The current context is never assumed")
        return self

    @property
    def name(self) -> str:
        return self.context or "in-cluster"


def _field_path(text: str) -> str:
    parse_path(text)
    return text


class IgnoredFields(Settings):
    """This names fields that keep whatever value they have on the cluster, once their object exists."""

    kind: Text
    """The kind of the objects, such as `Deployment`."""
    name: Text | None = None
    """The name of one object. The default is every object of that kind in the add-on."""
    fields: Annotated[list[Annotated[str, AfterValidator(_field_path)]], Field(min_length=1)]
    """The paths of the fields, such as `spec.replicas`."""

    def paths_of(self, ref: Ref) -> list[FieldPath]:
        return (
            list(map(parse_path, self.fields)) if self.kind == ref.kind.name and self.name in (None, ref.name) else []
        )


class AddonSettings(Settings):
    """These settings say where one add-on comes from, and how it is installed and removed."""

    version: Annotated[Version | None, _OR_OUTPUT] = None
    """The exact version of the published chart, with or without a leading `v`. With a local `chart` or `manifests` you
    can leave it out, and it is read from there."""
    chart: Text | None = None
    """The chart to install: the path of an archive or folder, an `oci://` address, or a name in `repo`."""
    repo: Repository | None = None
    """The `https://` chart repository or `oci://` registry path that holds the chart."""
    digest: Digest | None = None
    """The SHA-256 digest that the chart's archive must have."""
    manifests: Text | None = None
    """A file or folder with the output of `helm template --include-crds`, to install in place of a chart. It excludes
    `chart`, `repo`, `digest`, `values` and `valuesFiles`."""
    external: bool = False
    """Someone else runs this add-on, and the stack only relies on it. It excludes every other key."""
    namespace: Name | None = None
    """The namespace to install into. The default is the one that the vendor uses, or else the add-on's name."""
    release: Name | None = None
    """The Helm release name that the chart is rendered with. The default is the one that the vendor uses, or else the
    add-on's name."""
    values: Annotated[dict[str, Any], _OR_OUTPUT] = Field(default={}, repr=False)
    """The chart's values. They override those of `valuesFiles`. A value can be a Pulumi secret (`secure:`), but only in
    the stack file itself."""
    values_files: list[Text] = []
    """The paths of files with chart values."""
    objects: Annotated[list[Annotated[Any, AfterValidator(_path_or_object), _OR_OUTPUT]], _OR_OUTPUT] = Field(
        default=[], repr=False
    )
    """More Kubernetes objects for the stack to own, such as queues. Write each in place, or give the path of a file or
    folder. They are applied after the chart and removed before it, except for those that the chart's pods may need."""
    adopt: bool = False
    """Take over the add-on's existing Helm release, and those of its CRDs that have no owner."""
    keep_crds: bool = False
    """Keep the CRDs, and users' custom resources, when the add-on is removed."""
    protect: bool = False
    """Refuse to remove the add-on or any of its objects, and refuse to destroy the stack."""
    timeout: Seconds | None = None
    """How long each wait may take, in seconds or in a form like `20m`. The limit is 24 hours."""
    ignore_changes: list[IgnoredFields] = []
    """Fields that someone else manages, and that the stack leaves as they are on the cluster."""
    after: list[Name] = []
    """The add-ons that must start before this one. They are removed after it."""
    finalizers: list[Finalizer] = []
    """The finalizers that belong to this add-on, in addition to those in the API groups of its CRDs."""
    hooks: dict[Text, Literal["run", "skip"]] = {}
    """Whether to `run` or `skip` each Helm hook. A key is the name of a hook, or a glob pattern."""

    @model_validator(mode="after")
    def _names_one_source(self) -> Self:
        if self.external:
            self._refuse("`external: true`", set(type(self).model_fields) - {"external"})
        elif self.manifests:
            self._refuse("`manifests`", {"chart", "repo", "digest", "values", "values_files"})
        elif not self.version and not self.is_local_chart:
            raise ValueError("set `version`, or name a local `chart` or `manifests`, or set `external: true`")
        return self

    def _refuse(self, mode: str, fields: set[str]) -> None:
        given = [to_camel(name) for name in sorted(fields & self.model_fields_set) if getattr(self, name)]
        if given:
            raise ValueError(f"{mode} cannot be combined with `{'`, `'.join(given)}`. Remove one or the other")

    def ignored_fields(self, ref: Ref) -> list[FieldPath]:
        return [path for rule in self.ignore_changes for path in rule.paths_of(ref)]

    @property
    def is_local_chart(self) -> bool:
        return self.chart is not None and self.repo is None and "://" not in self.chart


class Allowance(Settings):
    """An allowance is an entry of `allow`, which waives one finding for one change or one version of an add-on."""

    id: Annotated[str, AfterValidator(require_waivable)]
    """The id of the blocker to waive."""
    addon: Name
    """The add-on that the waiver applies to."""
    version: Annotated[Text, BeforeValidator(_text_version)] | None = None
    """The add-on's version for which the waiver holds, or `removed` for the add-on's removal. Set this or `change`."""
    # Left out when unset, so that the plans that earlier releases saved keep their fingerprints.
    change: Text | None = Field(default=None, exclude_if=lambda change: change is None)
    """The one change for which the waiver holds. Copy the twelve letters that the finding prints."""
    reason: Text
    """Why the risk is acceptable, for those who review the file."""

    @model_validator(mode="after")
    def _is_limited(self) -> Self:
        if self.change:
            require_bindable(self.id, self.change)
        elif not self.version:
            raise ValueError("set `change` as the finding prints it, or `version`")
        return self

    def waiver(self, versions: Mapping[str, str]) -> Waiver | None:
        """Return the waiver, unless it was written for another version of the add-on than that in `versions`."""
        applies = not self.version or same_version(self.version, versions.get(self.addon, REMOVED))
        return Waiver(self.id, self.addon, self.change or "") if applies else None


class Login(Settings):
    """A login is a username and a password, both or neither. The password is masked in JSON."""

    username: Text | None = None
    """The user to log in as. Set it together with `password`."""
    password: Text | None = Field(default=None, repr=False)
    """The user's password or token. Store it as a Pulumi secret (`secure:`)."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("set both `username` and `password`, or neither")
        return self

    @field_serializer("password", when_used="json-unless-none")
    def _masked(self, password: str) -> str:
        return MASKED

    def docker_config(self, host: str) -> dict[str, Any]:
        return {"auths": {host: {"auth": base64.b64encode(f"{self.username}:{self.password}".encode()).decode()}}}


class PullSecret(Login):
    """This names a Secret for pulling images. With a login the stack creates it; else each namespace must have it."""

    name: ObjectName
    """The name of the Secret. If you give a login, the stack creates the Secret. Otherwise it must already exist in
    each add-on's namespace."""
    registry: Registry | None = None
    """The registry that the login is for. The default is `imageRegistry`."""


class RepositorySettings(Login):
    """These settings give the login and certificate authority for the charts at or below `url`."""

    url: Repository
    """The address of the repository or registry. The entry applies to every chart at or below it."""
    ca_file: Text | None = None
    """The path of a file with the certificate authority that signed the server's certificate."""


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class StackSettings(Settings):
    """These are all the settings of one stack, with its profiles merged in."""

    cluster: ClusterSettings | None = None
    """The cluster that the stack manages. It is required, unless your own Pulumi program names the cluster."""
    addons: dict[Name, AddonSettings] = {}
    """The add-ons to install, by name. If you delete an entry, the next `up` uninstalls that add-on."""
    allow: list[Allowance] = []
    """Waivers. Each lets a run continue despite one blocker, for one change or one version of an add-on."""
    backup_dir: Text | None = None
    """The folder for the backups that are made before custom resources are deleted. The default is `backups/`, but that
    default is refused if the variable `CI` is set."""
    image_registry: Registry | None = None
    """A registry that mirrors every image, such as `mirror.example:5000/gpu`."""
    image_pull_secrets: list[Annotated[PullSecret, BeforeValidator(_named)]] = []
    """The Secrets for pulling images. Each is a name, or an entry with a login."""
    repositories: list[RepositorySettings] = []
    """The logins and certificate authorities of private chart repositories."""

    @model_validator(mode="after")
    def _logins_have_a_registry(self) -> Self:
        for secret in self.image_pull_secrets:
            if secret.username and not (secret.registry or self.image_registry):
                raise ValueError(
                    f"the pull secret {secret.name} needs a `registry`, or the stack needs an `imageRegistry`"
                )
        return self
