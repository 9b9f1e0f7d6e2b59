"""Where this package's own files are, and the plugins and libraries of vendors' wheels."""

import os
import sys
import warnings
from importlib import metadata, util
from pathlib import Path

GROUP = "backplane.plugins"


def install_prefix() -> Path:
    """The folder that has Backplane's bin/, include/ and lib/, for CMAKE_PREFIX_PATH."""
    return Path(__file__).resolve().parent


def announce_site_packages() -> None:
    """Tells the CUDA plugin where this Python has NVIDIA's wheels, activated or not."""
    name = "BACKPLANE_SITE_PACKAGES"
    ours = [site for site in sys.path if os.path.isabs(site) and os.path.isdir(f"{site}/nvidia")]
    given = os.environ.get(name, "")
    value = os.pathsep.join(filter(None, dict.fromkeys([*ours, *given.split(os.pathsep)])))
    if value != given:
        os.environ[name] = value


def _folders_of(entry: metadata.EntryPoint) -> list[Path]:
    if entry.attr:
        value = entry.load()
        folders = [Path(value() if callable(value) else value)]
    else:
        spec = util.find_spec(entry.module)
        if spec is None or not spec.submodule_search_locations:
            raise ImportError("there is no package of that name")
        folders = [Path(location) for location in spec.submodule_search_locations]
    found = [folder for folder in folders if any(folder.glob("libbackplane_*.so"))]
    if not found:
        raise FileNotFoundError(f"{os.pathsep.join(map(str, folders))} has no libbackplane_*.so")
    return found


def plugin_folders() -> list[Path]:
    """The folders that entry points name. One that is broken warns, and is passed over."""
    folders: list[Path] = []
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            folders += _folders_of(entry)
        except Exception as error:  # A vendor's code may raise anything.
            text = f"ignoring the entry point {entry.name!r} = {entry.value!r} of {GROUP}"
            warnings.warn(f"{text}: {error!r}", RuntimeWarning, stacklevel=2)
    return folders
