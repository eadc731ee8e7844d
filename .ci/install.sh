# shellcheck shell=bash
# How the scripts here install what they need. Only the results go to standard output.

# environment PACKAGE... prints the folder that holds them. It is named after the
# list, so that a change to the list installs afresh.
environment() {
	local folder
	folder="${XDG_CACHE_HOME:-$HOME/.cache}/kernelight/tools-$(echo "$*" | cksum | cut -d' ' -f1)"
	if [ ! -e "$folder/.installed" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "$0 needs micromamba" >&2
			return 1
		fi
		rm -rf "$folder"
		if ! micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" >&2; then
			echo "$0: micromamba cannot install $*" >&2
			return 1
		fi
		touch "$folder/.installed"
	fi
	echo "$folder"
}

# wheels ENVIRONMENT REQUIREMENT... prints a virtual environment that holds them, made with that environment's Python.
wheels() {
	local python=$1/bin/python folder
	folder="$1-wheels-$(echo "$*" | cksum | cut -d' ' -f1)"
	shift
	if [ ! -e "$folder/.installed" ]; then
		"$python" -m venv --clear "$folder" >&2 || return
		"$folder/bin/pip" install --quiet "$@" >&2 || return
		touch "$folder/.installed"
	fi
	echo "$folder"
}

# debian PACKAGE... installs those that are missing, if it can. It starts no
# service: the tests run their own.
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
	{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"; } >&2 || status=$?
	[ -z "$policy" ] || rm "$policy"
	return $status
}
