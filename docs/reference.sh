#!/usr/bin/env bash
# Generates the API reference from the public headers, into build-docs/html.
set -euo pipefail
cd "$(dirname "$0")/.."

sdk/dependencies.sh docs
doxygen docs/Doxyfile
echo "$PWD/build-docs/html/index.html"
