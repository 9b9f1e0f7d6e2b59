"""Opening devices, with the plugins of installed wheels in reach."""

import functools
import os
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
    selector: str | DeviceOption = "", *, config: Config | StrPath | None = None, profile: str = ""
) -> Device:
    """Opens a device, such as "cuda:1". By default the config or the environment picks it."""
    if not isinstance(selector, DeviceOption):
        return _registry(config).open(selector, profile=profile)
    if profile:
        raise TypeError("a DeviceOption takes no profile")
    return _registry(config).open(selector)


def explain(
    selector: str = "", *, config: Config | StrPath | None = None, profile: str = ""
) -> Explanation:
    """What `open` would pick, and why. It opens no device."""
    return _registry(config).explain(selector, profile=profile)
