"""The `backplane` command, with the plugins of installed wheels in reach."""

import os
import signal
import sys

from ._folders import announce_site_packages, install_prefix, plugin_folders


def main() -> None:
    folders = [os.environ.get("BACKPLANE_PLUGIN_PATH", ""), *map(str, plugin_folders())]
    if any(folders):
        os.environ["BACKPLANE_PLUGIN_PATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these, and a program that takes its place would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    announce_site_packages()
    os.execv(install_prefix() / "bin" / "backplane", ["backplane", *sys.argv[1:]])


if __name__ == "__main__":
    main()
