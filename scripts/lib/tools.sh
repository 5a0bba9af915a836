# shellcheck shell=bash
# Installs the programs that the demo, the tests and the benchmark drive. Source this file.
#
#   $SLUICE_TOOLS/base/bin          Postgres, Gitea, git and OpenTofu
#   $SLUICE_TOOLS/terraform/bin     Terraform
#   $SLUICE_TOOLS/terraform-X/bin   the other versions of it that switchovers start or end on
#   $SLUICE_TOOLS/aws/bin           moto_server
#   $SLUICE_TOOLS/policy/bin        Conftest
#   $SLUICE_TOOLS/tflint/bin        TFLint
#   $SLUICE_TOOLS/scanners/bin      Trivy and Checkov, only for scripts/test --all
#   $SLUICE_TOOLS/terragrunt/bin    Terragrunt
#   $SLUICE_TOOLS/deploy/bin        Helm, Compose and Prometheus
#   $SLUICE_TOOLS/kubernetes/bin    etcd, the control plane and kubectl, only for scripts/test --all
#   $SLUICE_TOOLS/azurite           Azurite and its Node.js, only for scripts/test --all
#   $SLUICE_TOOLS/lint/bin          shellcheck and cargo-deny
#   $SLUICE_TOOLS/actionlint/bin    actionlint
#   $SLUICE_TOOLS/browser           Chromium and its driver, unless they are on PATH
#   $SLUICE_TOOLS/pgbouncer/bin     PgBouncer
#   $SLUICE_TOOLS/axe.js            axe-core
#   $SLUICE_TOOLS/mirror            every installed provider, under both registries' names

# Root hands Postgres and Gitea to `nobody`, who cannot enter root's home.
if [ "$(id -u)" = 0 ]; then
  : "${SLUICE_TOOLS:=/var/cache/sluice-tools}"
else
  : "${SLUICE_TOOLS:=${XDG_CACHE_HOME:-$HOME/.cache}/sluice-tools}"
fi
export SLUICE_TOOLS CHECKPOINT_DISABLE=1 AWS_EC2_METADATA_DISABLED=true

# install_set NAME PACKAGE...: one conda-forge environment, made again when its list changes.
install_set() (
  prefix="$SLUICE_TOOLS/$1"
  shift
  [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || exit 0
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed to install $*. See https://mamba.readthedocs.io" >&2
    exit 1
  fi
  echo "Installing $* into $prefix" >&2
  umask 022
  rm -rf "$prefix"
  micromamba create --quiet --yes --root-prefix "$SLUICE_TOOLS/.mamba" --prefix "$prefix" \
    --override-channels --channel conda-forge "$@" >&2
  mirror_providers "$prefix"
  echo "$*" >"$prefix/.packages"
)

mirror_providers() {
  local providers program registry home
  providers=$(find "$1" -type d -path '*/plugins/registry.terraform.io' -print -quit)
  for registry in registry.terraform.io registry.opentofu.org; do
    mkdir -p "$SLUICE_TOOLS/mirror/$registry"
    [ -z "$providers" ] || cp -RLlf "$providers/." "$SLUICE_TOOLS/mirror/$registry/"
    # Packages from before 0.13 hold the bare program.
    for program in "$1"/bin/terraform-provider-*; do
      [[ $program =~ terraform-provider-([a-z]+)_v([0-9.]+)_x4$ ]] || continue
      home="$SLUICE_TOOLS/mirror/$registry/hashicorp/${BASH_REMATCH[1]}/${BASH_REMATCH[2]}/linux_amd64"
      mkdir -p "$home"
      ln -f "$program" "$home/"
    done
  done
}

# install_tools NAME...: the named tools, unless they are there already.
install_tools() {
  local name
  for name; do
    case "$name" in
      base)
        install_set base postgresql=17 gitea=1.25.5 git opentofu=1.11.5
        export PATH="$SLUICE_TOOLS/base/bin:$PATH"
        ;;
      terraform) install_set terraform terraform=1.5.7 ;;
      terraform-0.11) install_set "$name" terraform=0.11.14 ;;
      terraform-0.12) install_set "$name" terraform=0.12.31 ;;
      terraform-0.13) install_set "$name" terraform=0.13.7 ;;
      terraform-1.15) install_set "$name" terraform=1.15.5 ;;
      providers)
        install_set providers terraform-provider-null=3.2.4 terraform-provider-random=3.7.2 \
          terraform-provider-local=2.5.3 terraform-provider-external=2.3.5 \
          terraform-provider-tls=4.3.0 terraform-provider-time=0.14.0
        ;;
      old-providers) install_set "$name" terraform-provider-null=2.1.2 terraform-provider-random=2.3.0 ;;
      policy) install_set policy conftest=0.68.0 ;;
      tflint) install_set tflint tflint=0.62.1 ;;
      scanners) install_set scanners trivy=0.70.0 checkov=3.2.489 ;;
      terragrunt) install_set terragrunt terragrunt=1.0.6 ;;
      deploy) install_set deploy kubernetes-helm=4.2.0 docker-compose=5.5.1 prometheus=2.34.0 ;;
      kubernetes) install_set "$name" kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 ;;
      actionlint) install_set "$name" actionlint=1.7.12 ;;
      aws) install_set aws terraform-provider-aws=6.28.0 moto=5.1.22 flask flask-cors ;;
      azurite) install_azurite ;;
      pgbouncer) install_pgbouncer ;;
      ssh)
        if ! command -v ssh-keygen >/dev/null; then
          install_set ssh openssh
          export PATH="$PATH:$SLUICE_TOOLS/ssh/bin"
        fi
        ;;
      browser)
        if ! command -v chromium >/dev/null || ! command -v chromedriver >/dev/null; then
          install_browser
          export PATH="$SLUICE_TOOLS/browser/bin:$PATH"
        fi
        install_axe
        ;;
      *)
        echo "There is no tool called $name. See scripts/lib/tools.sh." >&2
        return 1
        ;;
    esac
  done
}

install_demo_tools() {
  install_tools base terraform providers
}

install_test_tools() {
  install_tools base terraform terraform-{0.11,0.12,0.13,1.15} providers old-providers \
    policy tflint terragrunt deploy aws ssh browser
  install_tools pgbouncer
}

# install_tools_for CRATE: what that crate's tests run. The crates that are not listed need nothing.
install_tools_for() {
  case "$1" in
    sluice) install_test_tools ;;
    sluice-config) install_tools base terraform terraform-0.11 ;;
    sluice-engine-cli) install_tools base terraform terraform-1.15 providers aws ssh ;;
    sluice-fleet) install_tools base terraform terraform-{0.13,1.15} providers old-providers ;;
    sluice-forge) install_tools base ;;
    sluice-plan) install_tools base terraform terraform-{0.11,0.12,0.13} providers old-providers aws ;;
    sluice-sandbox) install_tools base providers ;;
    sluice-toolchain) install_tools base terraform providers ;;
  esac
}

# unpack_debian DIR PACKAGE...: Debian's packages, and those that they need and this machine lacks.
# They are only unpacked, which needs no root.
unpack_debian() (
  home=$1
  shift
  echo "Installing $* into $home" >&2
  rm -rf "$home"
  mkdir -p "$home"/{bin,apt/lists/partial,apt/archives/partial}
  apt=(apt-get -qq -o "Dir::State::Lists=$home/apt/lists" -o "Dir::Cache=$home/apt" -o Debug::NoLocking=1)
  "${apt[@]}" update >&2
  "${apt[@]}" install --download-only --reinstall --no-install-recommends --yes "$@" >&2
  for package in "$home"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$home"; done
  rm -rf "$home/apt"
)

# conda-forge has no PgBouncer.
install_pgbouncer() (
  home="$SLUICE_TOOLS/pgbouncer"
  [ ! -x "$home/bin/pgbouncer" ] || exit 0
  umask 022
  if program=$(command -v pgbouncer); then
    mkdir -p "$home/bin"
  elif command -v apt-get >/dev/null; then
    unpack_debian "$home" pgbouncer
    program="$home/usr/sbin/pgbouncer"
  else
    echo "The tests need pgbouncer on PATH. Install it first." >&2
    exit 1
  fi
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$home/usr/lib/$(uname -m)-linux-gnu" "$program" >"$home/bin/pgbouncer"
  chmod +x "$home/bin/pgbouncer"
)

# conda-forge has no Chromium.
install_browser() (
  home="$SLUICE_TOOLS/browser"
  [ ! -x "$home/bin/chromium" ] || exit 0
  if ! command -v apt-get >/dev/null; then
    echo "The tests need chromium and chromedriver on PATH. Install them first." >&2
    exit 1
  fi
  umask 022
  unpack_debian "$home" chromium chromium-common chromium-driver fonts-inter fonts-dejavu-core
  libraries="$home/usr/lib/$(uname -m)-linux-gnu"
  echo "<fontconfig><dir>$home/usr/share/fonts</dir><cachedir prefix='xdg'>fontconfig</cachedir></fontconfig>" >"$home/fonts.conf"
  for program in usr/bin/chromedriver usr/lib/chromium/chromium; do
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' \
      "$libraries:$libraries/pulseaudio:$home/usr/lib/chromium" "$home/fonts.conf" "$home/$program" >"$home/bin/${program##*/}"
    chmod +x "$home/bin/${program##*/}"
  done
)

install_axe() (
  [ ! -s "$SLUICE_TOOLS/axe.js" ] || exit 0
  if ! command -v npm >/dev/null; then
    install_set node nodejs
    PATH="$SLUICE_TOOLS/node/bin:$PATH"
  fi
  cd "$SLUICE_TOOLS" || exit 1
  archive=$(npm pack --silent --no-update-notifier axe-core@4.11.0)
  tar --extract --to-stdout --file "$archive" package/axe.min.js >axe.js
  rm "$archive"
)

install_azurite() (
  install_set azurite nodejs=22
  home="$SLUICE_TOOLS/azurite"
  [ ! -e "$home/node_modules/.bin/azurite-blob" ] || exit 0
  echo "Installing Azurite into $home" >&2
  umask 022
  "$home/bin/node" "$home/bin/npm" install --prefix "$home" --silent --ignore-scripts --no-audit \
    --no-fund --no-update-notifier azurite@3.37.0 >&2
)

install_lint_tools() {
  install_set lint shellcheck=0.11.0 cargo-deny=0.19.0
}

# Tests leave their shared Postgres and Gitea behind as files, so they get a directory that goes.
use_own_temp_dir() {
  TMPDIR=$(mktemp -d /tmp/sluice.XXXXXX)
  chmod 755 "$TMPDIR"
  export TMPDIR
  # A service may still be writing its last lines.
  trap 'rm -rf "$TMPDIR" 2>/dev/null || { sleep 3; rm -rf "$TMPDIR"; }' EXIT
}
