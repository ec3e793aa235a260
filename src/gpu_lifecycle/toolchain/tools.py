"""This module lists the programs that the product needs, their versions, and where each can be had."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Download:
    """A download is an official release file. Its addresses may use {version}, {os}, {arch} and {pulumi_arch}.

    {archive} is `tar.gz` on Linux and `zip` elsewhere.
    """

    url: str
    checksums: str | None


@dataclass(frozen=True)
class GoProgram:
    """This says how to compile one executable. `module` is a folder of gomodules/, and the linker sets `variables`."""

    name: str
    module: str
    package: str
    variables: dict[str, str] = field(default_factory=dict)
    # Launchers that the program needs beside it, as (Go module, path inside it).
    scripts: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Tool:
    """A tool is a set of executables that are installed together, with the sources that offer them."""

    name: str
    version: str
    programs: tuple[str, ...]
    # Versions on PATH that will do, and the arguments that print one. None: PATH is not consulted.
    suitable: str | None = None
    version_arguments: tuple[str, ...] = ("--version",)
    downloads: tuple[Download, ...] = ()
    conda: str | None = None
    go: tuple[GoProgram, ...] = ()
    compile_minutes: int = 0


_PULUMI_RELEASE = "https://github.com/pulumi/pulumi/releases/download/v{version}"
_PULUMI_SDK = "github.com/pulumi/pulumi/sdk/v3"
PULUMI = Tool(
    "pulumi",
    "3.277.0",
    ("pulumi", "pulumi-language-python", "pulumi-language-python-exec", "pulumi-resource-pulumi-python"),
    suitable=">=3.255,<4",  # Older ones cannot start a policy pack that is an executable.
    version_arguments=("version",),
    downloads=(
        Download(
            _PULUMI_RELEASE + "/pulumi-v{version}-{os}-{pulumi_arch}.tar.gz",
            _PULUMI_RELEASE + "/pulumi-{version}-checksums.txt",
        ),
    ),
    go=(
        GoProgram(
            "pulumi",
            "pulumi",
            "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
            {f"{_PULUMI_SDK}/go/common/version.Version": "v3.277.0"},
            scripts=(
                (_PULUMI_SDK, "python/cmd/pulumi-language-python-exec"),
                (_PULUMI_SDK, "python/dist/pulumi-resource-pulumi-python"),
            ),
        ),
        # The last language host that is part of a published Go module.
        GoProgram("pulumi-language-python", "language-python", f"{_PULUMI_SDK}/python/cmd/pulumi-language-python"),
    ),
    compile_minutes=4,
)

PROVIDER = Tool(
    "pulumi-kubernetes",
    "4.25.0",
    ("pulumi-resource-kubernetes",),
    downloads=(
        Download(
            "https://github.com/pulumi/pulumi-kubernetes/releases/download/v{version}"
            "/pulumi-resource-kubernetes-v{version}-{os}-{arch}.tar.gz",
            None,
        ),
    ),
    go=(
        GoProgram(
            "pulumi-resource-kubernetes",
            "provider-kubernetes",
            ".",
            {"github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/version.Version": "4.25.0"},
        ),
    ),
    compile_minutes=6,
)

_HELM_ARCHIVE = "https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz"
HELM = Tool(
    "helm",
    "4.2.0",
    ("helm",),
    suitable=">=3.17,<5",
    version_arguments=("version", "--short"),
    downloads=(Download(_HELM_ARCHIVE, _HELM_ARCHIVE + ".sha256sum"),),
    conda="kubernetes-helm=4.2.0",
)

# For tests: most releases that are adopted were installed by Helm 3.
HELM_3 = replace(HELM, name="helm3", version="3.19.0", suitable="==3.*", conda="kubernetes-helm=3.19.0")

_ETCD_RELEASE = "https://github.com/etcd-io/etcd/releases/download/v{version}"
ETCD = Tool(
    "etcd",
    "3.6.5",
    ("etcd",),
    suitable=">=3.4,<4",
    downloads=(Download(_ETCD_RELEASE + "/etcd-v{version}-{os}-{arch}.{archive}", _ETCD_RELEASE + "/SHA256SUMS"),),
    conda="etcd>=3.4,<4",
)

_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_KUBERNETES_RELEASE = "https://dl.k8s.io/release/v{version}/bin/{os}/{arch}/"
KUBERNETES = Tool(
    "kubernetes",
    "1.34.3",
    _CONTROL_PLANE,
    suitable="==1.34.*",
    downloads=tuple(
        Download(_KUBERNETES_RELEASE + name, f"{_KUBERNETES_RELEASE}{name}.sha256") for name in _CONTROL_PLANE
    ),
    conda="kubernetes-server=1.34.3",
)

OLD_KUBERNETES = replace(
    KUBERNETES, name="kubernetes1.31", version="1.31.4", suitable="==1.31.*", conda="kubernetes-server=1.31.4"
)
# The control planes that a sandbox can run, by minor version.
CONTROL_PLANES = {tool.version.rpartition(".")[0]: tool for tool in (KUBERNETES, OLD_KUBERNETES)}
DEFAULT_CONTROL_PLANE = next(iter(CONTROL_PLANES))

KUEUE = Tool(
    "kueue",
    "0.17.0",
    ("kueue",),
    # The default folder is /visibility, which only root can make.
    go=(
        GoProgram(
            "kueue", "kueue", "sigs.k8s.io/kueue/cmd/kueue", {"sigs.k8s.io/kueue/pkg/visibility.certDir": "visibility"}
        ),
    ),
    compile_minutes=3,
)

_NFD = "sigs.k8s.io/node-feature-discovery"
NFD_MASTER = Tool(
    "nfd-master",
    "0.19.0",
    ("nfd-master",),
    go=(GoProgram("nfd-master", "nfd-master", f"{_NFD}/cmd/nfd-master", {f"{_NFD}/pkg/version.version": "v0.19.0"}),),
    compile_minutes=2,
)

# Any of these fetches, as a module, the exact compiler that a go.mod asks for.
GO = Tool("go", "1.24", ("go",), suitable=">=1.24", version_arguments=("version",), conda="go-nocgo>=1.24")

FOR_RUNS = (HELM, PULUMI, PROVIDER)
FOR_SANDBOX = (ETCD, KUBERNETES)
FOR_DEMO = (*FOR_SANDBOX, *FOR_RUNS)
TOOLS = {tool.name: tool for tool in (*FOR_DEMO, OLD_KUBERNETES, KUEUE, NFD_MASTER, HELM_3)}
