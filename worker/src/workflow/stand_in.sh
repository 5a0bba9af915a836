#!/bin/sh
# What a workflow gets when it calls the engine by name. It notes how the engine is called, so that
# Sluice can find the state and the plan, and it refuses a call that does not belong in the stage.

refuse() {
    printf 'Error: %s\n' "$1" >&2
    exit 1
}

dir=$(pwd -P) verb='' last=''
for last; do
    case $verb:$last in
    :-chdir=*) dir=$(cd -- "${last#-chdir=}" && pwd -P) || exit ;;
    :-*) ;;
    :* | state:[a-z]* | workspace:[a-z]*) verb=${verb:+$verb }$last ;;
    esac
done

case $SLUICE_STAGE:$verb in
unsaved:*) ;;
apply:apply)
    digest=$(cd -- "$dir" && [ -f "$last" ] && sha256sum <"$last")
    [ "${digest%% *}" = "$SLUICE_PLAN_DIGEST" ] ||
        refuse 'this would not apply the plan that was shown. End the command with the path in PLANFILE.'
    ;;
*:apply | *:destroy | *:import | *:refresh | *:taint | *:untaint | *:force-unlock | *:'workspace delete' | \
    *:'state rm' | *:'state mv' | *:'state push' | *:'state replace-provider')
    refuse "a workflow may change the state only by applying its saved plan, so $verb is refused."
    ;;
esac

case $verb in
init | plan | apply)
    { printf '%s\0' "$verb" "$dir" "$#" "$@" && env -0; } >"$SLUICE_CALLS/$$" || exit
    ;;
esac

[ "$SLUICE_STAGE:$verb" = prepare:plan ] && exit 1
exec "$SLUICE_ENGINE" "$@"
