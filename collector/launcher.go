package collector

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	vllm   = "vllm"
	sglang = "sglang"
)

// launcher is the process that an engine was started as. Its workers overwrite
// their own arguments with a title, so only it still has them.
type launcher struct {
	pid       int
	engine    string // "" if there is no launcher
	arguments []string
}

func asLauncher(pid int) launcher {
	arguments := commandLine(pid)
	if engine := engineOf(arguments); engine != "" {
		return launcher{pid, engine, arguments}
	}
	return launcher{}
}

func engineOf(arguments []string) string {
	const reach = 4 // as in python -u -m sglang.launch_server
	for i, argument := range arguments[:min(len(arguments), reach)] {
		name := filepath.Base(argument)
		if i > 0 && arguments[i-1] == "-m" {
			name, _, _ = strings.Cut(argument, ".")
		}
		// Anything but an interpreter in front, such as `docker exec vllm` or `less sglang`, only mentions it.
		if (name == vllm || name == sglang) && (i == 0 || strings.HasPrefix(filepath.Base(arguments[0]), "python")) {
			return name
		}
	}
	return ""
}

func launcherOf(pid int) launcher {
	for _, ancestor := range lineage(pid) {
		if l := asLauncher(ancestor); l.engine != "" {
			return l
		}
	}
	return launcher{}
}

// flag returns the last value given under any of the names, in either spelling
// that argparse and vLLM allow.
func (l launcher) flag(names ...string) (value string) {
	for i, argument := range l.arguments {
		name, joined, isJoined := strings.Cut(argument, "=")
		switch {
		case !slices.Contains(names, strings.ReplaceAll(name, "_", "-")):
		case isJoined:
			value = joined
		case i+1 < len(l.arguments):
			value = l.arguments[i+1]
		}
	}
	return value
}

// setting returns a member of one of vLLM's groups of settings, given as
// --group.member or in JSON.
func (l launcher) setting(group, member string) string {
	inJSON := gjson.Get(l.flag(group), member).String()
	return cmp.Or(l.flag(group+"."+strings.ReplaceAll(member, "_", "-")), inJSON)
}

// size returns how many ranks there are of a kind of parallelism, or 0.
func (l launcher) size(long, short string) int {
	size, _ := strconv.Atoi(l.flag("--"+long+"-parallel-size", "--"+short+"-size", "--"+short, "-"+short))
	return size
}

func (l launcher) role() string {
	switch cmp.Or(l.flag("--disaggregation-mode"), l.setting("--kv-transfer-config", "kv_role")) {
	case "prefill", "kv_producer":
		return "prefill"
	case "decode", "kv_consumer":
		return "decode"
	}
	return ""
}

func (l launcher) port() string {
	return cmp.Or(l.flag("--port"), map[string]string{vllm: "8000", sglang: "30000"}[l.engine])
}

// profileFolder returns where vLLM was told to put its profiles, or "".
func (l launcher) profileFolder() string {
	folder := cmp.Or(l.setting("--profiler-config", "torch_profiler_dir"), variable(l.pid, "VLLM_TORCH_PROFILER_DIR"))
	if rest, atHome := strings.CutPrefix(folder, "~/"); atHome { // vLLM expands it, where a shell has not
		return variable(l.pid, "HOME") + "/" + rest
	}
	return folder
}

// recordsStacks reports whether vLLM's profiler records Python stacks, as it does by default.
func (l launcher) recordsStacks() bool {
	setting := cmp.Or(
		l.setting("--profiler-config", "torch_profiler_with_stack"),
		variable(l.pid, "VLLM_TORCH_PROFILER_WITH_STACK"),
	)
	withStacks, err := strconv.ParseBool(setting)
	return withStacks || err != nil
}

func (l launcher) listensOnItsPort() bool {
	return slices.ContainsFunc(listeningAddresses(l.pid), l.isItsPort)
}

func (l launcher) isItsPort(address netip.AddrPort) bool {
	return strconv.Itoa(int(address.Port())) == l.port()
}

// lacksAdminKey reports whether SGLang will refuse /start_profile to everyone, as it does from 1.0 without --admin-api-key.
func (l launcher) lacksAdminKey() bool {
	if l.engine != sglang || l.flag("--admin-api-key", "--config") != "" {
		return false
	}
	for _, folder := range packageFolders(l.pid) {
		levels, _ := os.ReadFile(
			filepath.Join(folder, "sglang/srt/utils/auth_levels.json"),
		) // Older releases have none.
		if gjson.GetBytes(levels, "/start_profile").Str == "admin_force" {
			return true
		}
	}
	return false
}

// relaunchAdvice says how to relaunch the engine so that it serves /start_profile. It returns "" if it already does.
func (l launcher) relaunchAdvice() string {
	switch {
	case l.engine == vllm && l.profileFolder() == "":
		return "relaunch vLLM with " + vllmFlags
	case l.lacksAdminKey():
		return "relaunch SGLang with " + sglangFlags
	}
	return ""
}

// serverURL returns the engine's address, or "" if it is not known.
func (l launcher) serverURL() string {
	if l.engine == "" {
		return ""
	}
	host := l.flag("--host")
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, l.port())
}
