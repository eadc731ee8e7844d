package timeline

import (
	"regexp"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/analyze/internal/family"
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Role is the part that a kernel plays in a forward pass.
type Role uint8

// The roles.
const (
	NoRole   Role = iota
	Attends       // the attention itself, not its cache write or rotary embedding
	Embeds        // opens a pass
	Samples       // closes one
	Receives      // from the stage before
	Sends         // to the next stage
	SendsOrReceives
)

// Name is what a kernel's name tells.
type Name struct {
	Text, Short string
	Kind        trace.Kind
	Family      family.Family
	Role        Role
	// Phase is prefill or decode, for an attention kernel that serves only that.
	Phase string
	// Backward is set for an attention kernel of training's backward pass.
	Backward bool
}

// Unnumbered takes from the name of an HCCL collective its group and its count, which make every call's name different.
func Unnumbered(name string) string {
	if strings.HasPrefix(name, "hcom_") {
		return strings.TrimRight(name, "_0123456789")
	}
	return name
}

var (
	besideAttention = regexp.MustCompile(
		`rotary|rope($|[^a-z])|and_cache|kv_?cache($|_kernel)|append|gather|indices|kv_buffer|slot_mapping|set_rows|prepare|metadata|conv1d|mqa_logits`,
	)
	ownRope   = regexp.MustCompile(`^_fwd_\w*kernel`)
	embedding = regexp.MustCompile(`embed|^indexselect(small|large)index`)
	// Routers of experts use top-k and softmax too, so those do not close a pass.
	sampling = regexp.MustCompile(
		`(^|[^pn])sampl(e|ing)|argmax|multinomial|gumbel|lm_?head|(gemm|compute)_logits|verify_?tree`,
	)
	training = regexp.MustCompile(`backward|bwd|grad`)

	sendOrReceive = regexp.MustCompile(`send_?recv`)
	send          = regexp.MustCompile(`(^|[^a-z])send`)
	receive       = regexp.MustCompile(`(^|[^a-z])rec(v|eive)`)

	// FlashInfer decodes with its "prefill" kernel when it uses tensor cores, so only the ragged one tells.
	prefillAttention = regexp.MustCompile(
		`ragged|singleprefill|(^|_)prefill|context_?(attention|fwd)|context$|extend|promptflash|^_fwd_kernel$`,
	)
	decodeAttention = regexp.MustCompile(
		`decode|paged_attention|xqa|mmha|forgen|increflash|^_fwd_(grouped_)?kernel_stage1`,
	)
)

func describe(kind trace.Kind, text string) Name {
	n := Name{Text: strings.Clone(text), Kind: kind, Family: family.Of(kind, text)}
	n.Short = kernelclass.Short(n.Text)
	short := strings.ToLower(n.Short)
	switch {
	case kind == trace.Collective:
		n.Role = Direction(short)
	case kind != trace.Kernel:
	case n.Family == family.Attention:
		if besideAttention.MatchString(short) && !ownRope.MatchString(short) && !decodeAttention.MatchString(short) &&
			!strings.Contains(short, "prefill") {
			break
		}
		n.Role, n.Backward = Attends, training.MatchString(short)
		if decodeAttention.MatchString(short) {
			n.Phase = "decode"
		} else if prefillAttention.MatchString(short) {
			n.Phase = "prefill"
		}
	case training.MatchString(short), n.Family == family.MoE:
	case sampling.MatchString(short):
		n.Role = Samples
	case embedding.MatchString(short):
		n.Role = Embeds
	}
	return n
}

// Direction reads a collective's name or operation, given in lower case.
func Direction(text string) Role {
	switch {
	case sendOrReceive.MatchString(text):
		return SendsOrReceives
	case send.MatchString(text):
		return Sends
	case receive.MatchString(text):
		return Receives
	}
	return NoRole
}

type nameKey struct {
	kind trace.Kind
	text string
}

// dictionary lets workers share the cost of reading their kernels' names.
type dictionary struct {
	mu    sync.Mutex
	names map[nameKey]Name
}

func (d *dictionary) describe(key nameKey) Name {
	const maxRemembered = 1 << 16
	d.mu.Lock()
	name, ok := d.names[key]
	d.mu.Unlock()
	if ok {
		return name
	}
	name = describe(key.kind, key.text)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.names == nil || len(d.names) == maxRemembered {
		d.names = map[nameKey]Name{}
	}
	d.names[nameKey{key.kind, name.Text}] = name
	return name
}
