package rocprof

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// process holds the lookup tables of one process in the JSON, which give meaning to the ids in its records.
type process struct {
	index          int64
	host           string
	pid            trace.Optional
	gpuOfAgent     map[int64]gpuInfo
	kernelByID     map[int64]kernelSymbol
	operationNames [][]string // It is indexed by a record's kind, and then by its operation.
	rangeNames     rangeNames

	hasAgents, hasStrings, hasSymbols bool
	// needsSecondPass is set if the process's records came before its lookup tables.
	needsSecondPass bool
}

type gpuInfo struct {
	device     trace.Optional
	name       string
	properties json.RawMessage
}

type kernelSymbol struct {
	name      string
	registers trace.Optional
}

func newProcess(index int64) *process {
	return &process{index: index, gpuOfAgent: map[int64]gpuInfo{}, kernelByID: map[int64]kernelSymbol{}}
}

// numberAt returns the integer at a gjson path.
func numberAt(object gjson.Result, path string) trace.Optional {
	return jsonscan.OptionalInt([]byte(object.Get(path).Raw))
}

func (p *process) readMetadata(text []byte) {
	metadata := gjson.ParseBytes(text)
	p.host = metadata.Get("node.hostname").Str
	p.pid = numberAt(metadata, "pid")
}

// addAgent stores an element of "agents" if it is a GPU. Releases that do not number the GPUs list them in order.
func (p *process) addAgent(text []byte) {
	const gpuAgentType = 2
	agent := gjson.ParseBytes(text)
	if agent.Get("type").Int() != gpuAgentType {
		return
	}
	position := trace.Some(int64(len(p.gpuOfAgent)))
	p.gpuOfAgent[agent.Get("id.handle").Int()] = gpuInfo{
		device:     cmp.Or(numberAt(agent, "gpu_index"), numberAt(agent, "logical_node_type_id"), position),
		name:       cmp.Or(agent.Get("product_name").Str, agent.Get("name").Str),
		properties: fmt.Appendf(nil, `{"numSms":%d}`, agent.Get("cu_count").Int()),
	}
}

// deviceOfAgent returns an agent's device number, which is unknown unless the agent is a GPU.
func (p *process) deviceOfAgent(agent trace.Optional) trace.Optional {
	return p.gpuOfAgent[agent.Or(-1)].device
}

// addKernelSymbol stores an element of "kernel_symbols", under the most readable of its names.
func (p *process) addKernelSymbol(text []byte) {
	symbol := gjson.ParseBytes(text)
	name := cmp.Or(
		symbol.Get("formatted_kernel_name").Str, symbol.Get("demangled_kernel_name").Str, symbol.Get("kernel_name").Str)
	p.kernelByID[symbol.Get("kernel_id").Int()] = kernelSymbol{
		name:      strings.Clone(name),
		registers: numberAt(symbol, "arch_vgpr_count"),
	}
}

// readStrings reads one member of "strings" from the stream: the names of operations, or of ROCTx ranges.
func (p *process) readStrings(stream *jsonscan.Stream, key string) {
	switch key {
	case "buffer_records":
		stream.EachElement(func(kind []byte) {
			var names []string
			for _, operation := range gjson.GetBytes(kind, "operations").Array() {
				names = append(names, operation.Str)
			}
			p.operationNames = append(p.operationNames, names)
		})
	case "marker_api":
		stream.EachElement(p.rangeNames.add)
	default:
		stream.Skip()
	}
}

// operationName returns the name of a record's API call or direction of copy, or "" if the file does not give it.
func (p *process) operationName(rec *record) string {
	kind, operation := rec.kind.Or(-1), rec.operation.Or(-1)
	if kind < 0 || kind >= int64(len(p.operationNames)) {
		return ""
	}
	names := p.operationNames[kind]
	if operation < 0 || operation >= int64(len(names)) {
		return ""
	}
	return names[operation]
}

// rangeNames holds the name of each ROCTx range by its correlation id. It stores each distinct name once, because
// there is an entry for every range.
type rangeNames struct {
	names              []string
	indexOfName        map[string]int
	indexOfCorrelation importkit.IDMap
}

// add stores an entry of the form {"key": correlation, "value": name}.
func (n *rangeNames) add(entry []byte) {
	name := jsonscan.Text(jsonscan.Member(entry, "value"))
	index, seen := n.indexOfName[name]
	if !seen {
		if n.indexOfName == nil {
			n.indexOfName = map[string]int{}
		}
		name = strings.Clone(name)
		index = len(n.names)
		n.names = append(n.names, name)
		n.indexOfName[name] = index
	}
	correlation := jsonscan.OptionalInt(jsonscan.Member(entry, "key"))
	n.indexOfCorrelation.Add(correlation.Or(0), int64(index))
}

// get returns the name of the range with a correlation id, or "".
func (n *rangeNames) get(correlation trace.Optional) string {
	if index := n.indexOfCorrelation.Get(correlation); index.Known() {
		return n.names[index.Or(0)]
	}
	return ""
}
