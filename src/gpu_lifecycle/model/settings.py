"""This module defines and checks the stack file's settings, which are camelCase in YAML and snake_case in Python."""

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
    if isinstance(value, bool) or (isinstance(value, str) and not re.fullmatch(r"(\d+[hms])+|\d+", value)):
        raise ValueError(f"'{value}' is not a duration. Write seconds, or a form like 90s, 10m or 1h30m")
    if isinstance(value, str):
        units = {"h": 3600, "m": 60, "s": 1, "": 1}
        return sum(int(number) * units[unit] for number, unit in re.findall(r"(\d+)([hms]?)", value))
    return value


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"'{value}' is not {expected}")
        return value

    return AfterValidator(check)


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
    _matching(r"v?\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?", "an exact version such as 0.17.0"),
    BeforeValidator(_text_version),
]
Name = Annotated[str, _matching(NAME, "a name of at most 63 characters from a-z, 0-9 and '-'")]
Digest = Annotated[str, _matching(r"(sha256:)?[0-9a-fA-F]{64}", "a SHA-256 digest")]
Repository = Annotated[str, _matching(r"(https?|oci)://\S+", "an https:// or oci:// address")]
Registry = Annotated[
    str,
    _matching(r"[A-Za-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*", "a registry such as mirror.example:5000/gpu, with no scheme"),
    BeforeValidator(lambda value: value.rstrip("/") if isinstance(value, str) else value),
]
ObjectName = Annotated[str, _matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name of a-z, 0-9, '.' and '-'")]
Finalizer = Annotated[str, _matching(FINALIZER, "the name of a finalizer, such as example.org/cleanup")]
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
    kubeconfig: Annotated[Text, BeforeValidator(_paths)] | None = None
    in_cluster: bool = False
    uid: Text | None = None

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
    name: Text | None = None
    fields: Annotated[list[Annotated[str, AfterValidator(_field_path)]], Field(min_length=1)]

    def paths_of(self, ref: Ref) -> list[FieldPath]:
        return (
            list(map(parse_path, self.fields)) if self.kind == ref.kind.name and self.name in (None, ref.name) else []
        )


class AddonSettings(Settings):
    """These settings say where one add-on comes from, and how it is installed and removed."""

    version: Annotated[Version | None, _OR_OUTPUT] = None
    chart: Text | None = None
    repo: Repository | None = None
    digest: Digest | None = None
    manifests: Text | None = None
    external: bool = False
    namespace: Name | None = None
    release: Name | None = None
    values: Annotated[dict[str, Any], _OR_OUTPUT] = Field(default={}, repr=False)
    values_files: list[Text] = []
    objects: Annotated[list[Annotated[Any, AfterValidator(_path_or_object), _OR_OUTPUT]], _OR_OUTPUT] = Field(
        default=[], repr=False
    )
    adopt: bool = False
    keep_crds: bool = False
    protect: bool = False
    timeout: Seconds | None = None
    ignore_changes: list[IgnoredFields] = []
    after: list[Name] = []
    finalizers: list[Finalizer] = []
    hooks: dict[Text, Literal["run", "skip"]] = {}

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

    @property
    def is_local_chart(self) -> bool:
        return self.chart is not None and self.repo is None and "://" not in self.chart


class Allowance(Settings):
    """An allowance is an entry of `allow`, which waives one finding for one change or one version of an add-on."""

    id: Annotated[str, AfterValidator(require_waivable)]
    addon: Name
    version: Annotated[Text, BeforeValidator(_text_version)] | None = None
    # Left out when unset, so that the plans that earlier releases saved keep their fingerprints.
    change: Text | None = Field(default=None, exclude_if=lambda change: change is None)
    reason: Text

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
    password: Text | None = Field(default=None, repr=False)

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
    registry: Registry | None = None


class RepositorySettings(Login):
    """These settings give the login and certificate authority for the charts at or below `url`."""

    url: Repository
    ca_file: Text | None = None


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


class StackSettings(Settings):
    """These are all the settings of one stack, with its profiles merged in."""

    cluster: ClusterSettings | None = None  # A program can name the cluster by a provider instead.
    addons: dict[Name, AddonSettings] = {}
    allow: list[Allowance] = []
    backup_dir: Text | None = None
    image_registry: Registry | None = None
    image_pull_secrets: list[Annotated[PullSecret, BeforeValidator(_named)]] = []
    repositories: list[RepositorySettings] = []

    @model_validator(mode="after")
    def _logins_have_a_registry(self) -> Self:
        for secret in self.image_pull_secrets:
            if secret.username and not (secret.registry or self.image_registry):
                raise ValueError(
                    f"the pull secret {secret.name} needs a `registry`, or the stack needs an `imageRegistry`"
                )
        return self
