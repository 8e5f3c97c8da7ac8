# Sourced by the other scripts. Sets `root`, and offers what they share.
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
PATH="$PATH:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin"

# install_packages NAME...: with the system's package manager.
install_packages() {
    echo "Installing $* with the system's package manager." >&2
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    if command -v apt-get >/dev/null; then
        $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
    elif command -v dnf >/dev/null; then
        $sudo dnf install -y "$@"
    elif command -v pacman >/dev/null; then
        $sudo pacman -S --needed --noconfirm "$@"
    elif command -v brew >/dev/null; then
        brew install "$@"
    else
        echo "Found no package manager that this script knows; install $* yourself." >&2
        return 1
    fi >&2
}

# make_environment FOLDER NAME PIP_ARGUMENT...: installs again only when pyproject.toml has changed.
make_environment() {
    folder=$1 stamp="$1/.installed-$2"
    shift 2
    cmp -s "$root/pyproject.toml" "$stamp" && return
    echo "Installing into $folder. The first time, torch makes this take a few minutes." >&2
    [ -x "$folder/bin/pip" ] || "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    cp "$root/pyproject.toml" "$stamp"
}
