"""The resource options that a component cannot honour. Pulumi would ignore them without a word."""

import pulumi

from gpu_lifecycle.model.errors import ConfigError

_NO_REPLACEMENT = (
    "Replacing the add-ons would remove the drivers while workloads are using them. Remove the add-ons in one run, "
    "and add them in the next."
)
_NO_IMPORT = "To take an install over, set `adopt` on its add-on."
_REFUSED = {
    "ignore_changes": "Set `ignore_changes` on the add-on, which names objects and their fields.",
    "custom_timeouts": "Set `timeout` on the add-on.",
    "additional_secret_outputs": "Pass the value as a secret Output, and it stays secret wherever it is rendered.",
    "hide_diffs": "Set it on single resources, with `transformations`.",
    "replace_on_changes": _NO_REPLACEMENT,
    "replacement_trigger": _NO_REPLACEMENT,
    "replace_with": _NO_REPLACEMENT,
    "import_": _NO_IMPORT,
    "id": _NO_IMPORT,
    "urn": _NO_IMPORT,
    "version": "That option sets a plugin's version, and the component pins its own. Pass the chart's version as an "
    "argument.",
    "plugin_download_url": "The component pins its own plugin. Install that with `gpu-lifecycle tools install`.",
}


def refuse_unsupported(name: str, opts: pulumi.ResourceOptions) -> None:
    for option, advice in _REFUSED.items():
        if getattr(opts, option) not in (None, []):
            raise ConfigError(f"{name}: the resource option `{option}` cannot be honoured. {advice}")
    if opts.delete_before_replace is False:
        raise ConfigError(
            f"{name}: the resource option `delete_before_replace` cannot be turned off. The objects have fixed names, "
            "so deleting the old copy last would delete the new one."
        )
