"""Opening devices, with the plugins of installed wheels in reach."""

import functools
import os
import re
from collections.abc import Iterable

from . import _core
from ._core import Config, Device, DeviceOption, Explanation
from ._folders import announce_site_packages, plugin_folders

StrPath = str | os.PathLike[str]


class Registry(_core.Registry):
    """Finds backends and opens their devices.

    `config` is a `Config` or a file. `host_folders` hold plugins that come with the program.
    """

    def __init__(
        self, config: Config | StrPath | None = None, host_folders: Iterable[StrPath] = ()
    ) -> None:
        if isinstance(host_folders, str | os.PathLike):
            raise TypeError("host_folders is a list of folders, not one folder")
        if not isinstance(config, Config):
            config = Config.load(config)
        announce_site_packages()
        super().__init__(config, [*host_folders, *plugin_folders()])


@functools.cache
def _default_registry() -> Registry:
    return Registry()


def _registry(config: Config | StrPath | None) -> Registry:
    return _default_registry() if config is None else Registry(config)


def open(
    selector: str | DeviceOption = "",
    *,
    config: Config | StrPath | None = None,
    profile: str = "",
    seed: int | None = None,
    memory_limit: int | None = None,
    **options: bool | int | str,
) -> Device:
    """Opens a device, such as "cuda:1". By default the config or the environment picks it.

    The other keywords win over the config. `options` are the backend's own, such as `threads=1`.
    """
    registry = _registry(config)
    if isinstance(selector, DeviceOption):
        base = selector
    elif seed is None and memory_limit is None and not options:
        return registry.open(selector, profile=profile)
    else:
        base = _device_meant(registry, selector, profile)
    option = DeviceOption(
        base.backend,
        base.index,
        seed=base.seed if seed is None else seed,
        memory_limit=base.memory_limit if memory_limit is None else memory_limit,
        options={**base.options, **options},
    )
    return registry.open(option, profile=profile)


def _device_meant(registry: Registry, selector: str, profile: str) -> DeviceOption:
    found = registry.explain(selector, profile=profile).selected
    # A backend that is named may have no device until it gets the options.
    if found is None and re.fullmatch(r"(?!(auto|gpu)\b)\w+(:\d+)?", selector):
        return DeviceOption.parse(selector)
    found = found or registry.open(selector, profile=profile).option  # It raises, with the reasons.
    return DeviceOption(found.backend, found.index)


def explain(
    selector: str = "", *, config: Config | StrPath | None = None, profile: str = ""
) -> Explanation:
    """What `open` would pick, and why. It opens no device."""
    return _registry(config).explain(selector, profile=profile)
