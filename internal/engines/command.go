// Package engines parses what inference engines such as vLLM and SGLang expose: their command lines, their workers'
// process titles, their /metrics pages, and the names of their profile files and step ranges.
package engines

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// These are the engines' names, as a trace stores them.
const (
	VLLM       = "vllm"
	SGLang     = "sglang"
	LlamaCPP   = "llama.cpp"
	Integrated = "kernelight"
)

// Command is the command line that a server was launched with. The zero value stands for no engine.
type Command struct {
	Engine    string
	Arguments []string
}

// Identify returns VLLM or SGLang if the arguments launch that engine, and otherwise "".
func Identify(arguments []string) string {
	const maxLeadingArguments = 4 // as in "python -u -m sglang.launch_server"
	for i, argument := range arguments[:min(len(arguments), maxLeadingArguments)] {
		name := filepath.Base(argument)
		if i > 0 && arguments[i-1] == "-m" {
			name, _, _ = strings.Cut(argument, ".")
		}
		// A command such as `docker exec vllm` or `less sglang` only mentions the engine.
		isRun := i == 0 || strings.HasPrefix(filepath.Base(arguments[0]), "python")
		if isRun && (name == VLLM || name == SGLang) {
			return name
		}
	}
	return ""
}

// Flag returns the last value given under any of the names, or "". It accepts "--name value" and
// "--name=value", and underscores in place of hyphens, as argparse and vLLM do.
func (c Command) Flag(names ...string) (value string) {
	for i, argument := range c.Arguments {
		name, afterEquals, hasEquals := strings.Cut(argument, "=")
		if !slices.Contains(names, strings.ReplaceAll(name, "_", "-")) {
			continue
		}
		if hasEquals {
			value = afterEquals
		} else if i+1 < len(c.Arguments) {
			value = c.Arguments[i+1]
		}
	}
	return value
}

// configValue returns a member of one of vLLM's config groups, given as "--group.member value" or in JSON.
func (c Command) configValue(group, member string) string {
	inJSON := gjson.Get(c.Flag(group), member).String()
	return cmp.Or(c.Flag(group+"."+strings.ReplaceAll(member, "_", "-")), inJSON)
}

// parallelSize returns the number of ranks in one kind of parallelism, such as ("tensor", "tp"), or 0 if the
// command does not give it.
func (c Command) parallelSize(longName, shortName string) int {
	value := c.Flag("--"+longName+"-parallel-size", "--"+shortName+"-size", "--"+shortName, "-"+shortName)
	size, _ := strconv.Atoi(value)
	return size
}

// Role returns "prefill" or "decode" for one side of a disaggregated deployment, and otherwise "".
func (c Command) Role() string {
	if c.Engine == Integrated {
		return c.Flag("--role")
	}
	switch cmp.Or(c.Flag("--disaggregation-mode"), c.configValue("--kv-transfer-config", "kv_role")) {
	case "prefill", "kv_producer":
		return "prefill"
	case "decode", "kv_consumer":
		return "decode"
	}
	return ""
}

var defaultPorts = map[string]string{VLLM: "8000", SGLang: "30000"}

// Port returns the server's HTTP port, or "" if it is not known.
func (c Command) Port() string { return cmp.Or(c.Flag("--port"), defaultPorts[c.Engine]) }

// UnixSocket returns the socket on which the server listens in place of a port, or "".
func (c Command) UnixSocket() string { return c.Flag("--socket", "--uds") }

// ServerURL returns the URL at which the server answers on its own host, or "" if there is no engine.
func (c Command) ServerURL() string {
	if c.Engine == "" {
		return ""
	}
	host := c.Flag("--host")
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, c.Port())
}

// IsHeadless reports whether this is a vLLM that serves no HTTP, and only runs ranks for another server.
func (c Command) IsHeadless() bool { return slices.Contains(c.Arguments, "--headless") }

// RendezvousAddress returns the address at which the hosts of a multi-node engine meet. It is the same
// on each host, and so identifies the engine. It is "" for an engine on a single host.
func (c Command) RendezvousAddress() string {
	const vllmDefaultMasterPort = "29501"
	nodes, _ := strconv.Atoi(c.Flag("--nnodes", "-n"))
	switch {
	case nodes < 2:
		return ""
	case c.Engine == SGLang:
		return c.Flag("--dist-init-addr", "--nccl-init-addr")
	case c.Flag("--master-addr") == "":
		return ""
	}
	return net.JoinHostPort(c.Flag("--master-addr"), cmp.Or(c.Flag("--master-port"), vllmDefaultMasterPort))
}

// OTLPEndpoint returns the host and port to which the engine exports its OpenTelemetry spans, or "".
func (c Command) OTLPEndpoint() string {
	endpoint := c.Flag("--otlp-traces-endpoint")
	if parsed, err := url.Parse(endpoint); err == nil && parsed.Host != "" {
		return parsed.Host
	}
	return endpoint
}

// MetricsFlag returns the flag without which the engine serves no /metrics, or "" if it needs none.
func MetricsFlag(engine string) string {
	switch engine {
	case SGLang:
		return "--enable-metrics"
	case LlamaCPP:
		return "--metrics"
	}
	return ""
}
