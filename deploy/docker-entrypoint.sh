#!/bin/sh
# The image's entry point. `server` and its flags go to `atlantis`; any other command runs as it is.
set -eu

case ${1-} in
server | version | help | -*) set -- atlantis "$@" ;;
esac

for script in /docker-entrypoint.d/*.sh; do
    if [ -f "$script" ] && [ -x "$script" ]; then
        "$script"
    fi
done
exec "$@"
