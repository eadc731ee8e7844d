# shellcheck shell=sh disable=SC3067 # dash, bash and BusyBox all have test -O
# Keeps the agent in a directory that only this user can write. Each function that
# succeeds leaves the shell in that directory, so that nobody can swap it afterwards.

# kl_describe_system prints the system, the processor, and whether gzip and python3 are here.
# It also sets kl_uid.
kl_describe_system() {
	kl_system=$(uname -sm 2>/dev/null) || { read -r kl_system </proc/sys/kernel/arch && kl_system="Linux $kl_system"; }
	echo "$kl_system"
	for kl_tool in gzip python3; do
		if command -v "$kl_tool" >/dev/null; then echo "$kl_tool"; fi
	done
	while read -r kl_key kl_value _; do
		if [ "$kl_key" = Uid: ]; then kl_uid=$kl_value; fi
	done </proc/self/status
} 2>/dev/null

# kl_each_directory FUNCTION [PARENT] calls the function on each possible directory, until one succeeds.
kl_each_directory() {
	if [ -n "$2" ]; then
		(umask 077 && mkdir -p "$2") 2>/dev/null
		"$1" "$2/kernelight-agent-$kl_uid"
		return
	fi
	kl_cache=${XDG_CACHE_HOME:-${HOME%/}/.cache}
	if [ ! -e "$kl_cache" ] && [ -O "$HOME" ]; then mkdir -m 700 "$kl_cache" 2>/dev/null; fi
	[ -O "$kl_cache" ] || kl_cache= # under sudo it may be another user's
	# In a read-only container, /dev is often all that is left.
	for kl_parent in "$kl_cache" "$XDG_RUNTIME_DIR" "$TMPDIR" /tmp /var/tmp /dev/shm /run /dev; do
		case $kl_parent in /*) [ -d "$kl_parent" ] && "$1" "$kl_parent/kernelight-agent-$kl_uid" && return ;; esac
	done
	return 1
}

# kl_enter DIRECTORY changes to the directory, and fails unless this user owns it and no other can open it.
kl_enter() {
	[ ! -L "$1" ] && cd "$1" 2>/dev/null && [ -O . ] || return 1
	case $(ls -ld .) in drwx--[-S]---*) ;; *) return 1 ;; esac
}

# kl_is_intact FILE checks the file against the wanted hash. openssl comes first, as the
# fastest. With no tool at all, the agent checks itself.
kl_is_intact() {
	case $({ openssl dgst -sha256 <"$1" || sha256sum <"$1" || "./$1" agent --print-hash; } 2>/dev/null) in
	*"$kl_hash"*) ;;
	*) return 1 ;;
	esac
}

# kl_expect NAME HASH says which agent is wanted.
kl_expect() {
	kl_name=$1 kl_hash=$2 kl_tried=
}

# kl_find DIRECTORY prints "found DIRECTORY" if an intact copy of the wanted agent is there.
kl_find() {
	kl_enter "$1" && [ -x "$kl_name" ] && kl_is_intact "$kl_name" && echo "found $1"
}

# kl_prepare DIRECTORY creates the directory, and prints "found DIRECTORY" if a program can be
# written and run there. Otherwise it prints why not. It never accepts the same directory twice.
kl_prepare() {
	case $kl_tried in *"|$1|"*) return 1 ;; esac
	kl_tried="$kl_tried|$1|"
	mkdir -m 700 "$1" 2>/dev/null
	if [ ! -e "$1" ]; then
		echo "${1%/*} is not writable"
	elif ! kl_enter "$1"; then
		echo "$1 is open to other users"
	elif ! (echo 'exit 0' >".try-$$") 2>/dev/null; then
		rm -f ".try-$$" 2>/dev/null
		echo "${1%/*} is full or not writable"
	elif ! { chmod 700 ".try-$$" && [ -x ".try-$$" ] && "./.try-$$"; } 2>/dev/null; then
		rm -f ".try-$$"
		rmdir "$1" 2>/dev/null
		echo "${1%/*} is mounted noexec"
	else
		rm -f ".try-$$"
		echo "found $1"
		return 0
	fi
	return 1
}

# kl_take SIZE copies exactly so many bytes of standard input, and reads no more.
kl_take() {
	if [ "$(echo ab | head -c 1 2>/dev/null)" = a ]; then head -c "$1"; else dd ibs=1 obs=65536 count="$1" 2>/dev/null; fi
}

# kl_receive SIZE FILTER DRAFT unpacks the next bytes of standard input into DRAFT, and renames
# that to the agent if it is intact. It also deletes older agents. Any bytes that
# were left unread would be run as commands, so it reads them all or ends the shell.
kl_receive() {
	for kl_old in kernelight-*; do
		[ "$kl_old" = "$kl_name" ] || rm -f "$kl_old"
	done
	find . -name '.draft-*' -mmin +60 -exec rm -f {} + 2>/dev/null
	{ kl_take "$1" || kill -9 $$; } | {
		$2 >"$3"
		cat >/dev/null || kill -9 $$
	}
	if ! chmod 700 "$3" || ! kl_is_intact "$3"; then
		rm -f "$3"
		return 1
	fi
	# On a shared home, another host may be running the copy that it has just made.
	if [ -x "$kl_name" ] && kl_is_intact "$kl_name"; then rm -f "$3"; else mv -f "$3" "$kl_name"; fi
}
