# shellcheck shell=bash
# Functions that install packages, for the other scripts here. They print only their result to standard output.

# environment PACKAGE... installs conda-forge packages, once, and prints the directory that holds them.
# The directory is named after the list, so that a change to the list makes a new installation.
environment() {
	local directory
	directory="${XDG_CACHE_HOME:-$HOME/.cache}/kernelight/tools-$(echo "$*" | cksum | cut -d' ' -f1)"
	if [ ! -e "$directory/.installed" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "$0 needs micromamba" >&2
			return 1
		fi
		rm -rf "$directory"
		if ! micromamba create --yes --quiet --prefix "$directory" --channel conda-forge "$@" >&2; then
			echo "$0: micromamba cannot install $*" >&2
			return 1
		fi
		touch "$directory/.installed"
	fi
	echo "$directory"
}

# wheels ENVIRONMENT REQUIREMENT... installs PyPI packages, once, in a virtual environment that uses
# the given environment's Python. It prints the virtual environment's directory.
wheels() {
	local python=$1/bin/python directory
	directory="$1-wheels-$(echo "$*" | cksum | cut -d' ' -f1)"
	shift
	if [ ! -e "$directory/.installed" ]; then
		"$python" -m venv --clear "$directory" >&2 || return
		"$directory/bin/pip" install --quiet "$@" >&2 || return
		touch "$directory/.installed"
	fi
	echo "$directory"
}

# debian PACKAGE... installs the Debian packages that are missing, or lists them if it is not root.
# It starts none of their services, because the tests run their own.
debian() {
	local package missing=() policy=/usr/sbin/policy-rc.d status=0
	for package; do
		dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
	done
	if [ ${#missing[@]} = 0 ]; then
		return
	elif [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
		echo "$0: without root and apt, install these yourself: ${missing[*]}" >&2
		return
	elif [ -e $policy ]; then
		policy=
	else
		printf '#!/bin/sh\nexit 101\n' >$policy
		chmod +x $policy
	fi
	{
		apt-get update -qq &&
			DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
	} >&2 || status=$?
	[ -z "$policy" ] || rm "$policy"
	return $status
}
