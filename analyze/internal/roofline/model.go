package roofline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Model is the sizes of a transformer, from its Hugging Face config.json.
type Model struct {
	hidden, heads, kvHeads, headWidth, mlp, vocabulary float64
	experts, chosen, expertMLP                         float64
	// Depth is the number of layers, or 0.
	Depth int
	// Latent says that attention is DeepSeek's multi-head latent kind, whose products differ from engine to engine.
	Latent bool
	// Windows has each layer's sliding window, or 0. It is empty if no layer has one.
	Windows []float64

	activations                                 Element
	attentionWeights, mlpWeights, expertWeights Element
}

// pythonNumber matches what Python writes though JSON forbids it, and some published configs hold.
var pythonNumber = regexp.MustCompile(`-?\b(Infinity|NaN)\b`)

// ParseModel reads a config.json.
func ParseModel(text []byte) (*Model, error) {
	var raw json.RawMessage
	if err := json.Unmarshal(pythonNumber.ReplaceAll(text, []byte("null")), &raw); err != nil {
		return nil, fmt.Errorf("it is not JSON, as a model's config.json is: %w", err)
	}
	c := &config{root: gjson.ParseBytes(raw)}
	m := &Model{
		hidden:     c.size("hidden_size", "n_embd", "d_model"),
		heads:      c.size("num_attention_heads", "n_head"),
		kvHeads:    c.size("num_key_value_heads", "multi_query_group_num"),
		headWidth:  c.size("head_dim", "kv_channels"),
		mlp:        c.size("intermediate_size_mlp", "intermediate_size", "ffn_hidden_size"),
		vocabulary: c.size("vocab_size"),
		experts: c.size(
			"num_local_experts",
			"num_experts",
			"n_routed_experts",
		),
		chosen: c.size("num_experts_per_tok", "experts_per_token"),
		Latent: c.size("kv_lora_rank") > 0,
		Depth:  int(c.size("num_hidden_layers", "n_layer", "num_layers")),
	}
	m.expertMLP, m.Windows = cmp.Or(c.size("moe_intermediate_size", "intermediate_size"), m.mlp), c.windows()
	switch {
	case c.err != nil:
		return nil, c.err
	case m.hidden == 0 || m.heads == 0 || m.expertMLP == 0:
		return nil, errors.New(
			"it lacks hidden_size, num_attention_heads or intermediate_size; give the model's Hugging Face config.json",
		)
	case m.experts > 0 && (m.chosen == 0 || m.chosen > m.experts):
		return nil, errors.New("it has experts, so num_experts_per_tok must be from 1 to their number")
	}
	m.kvHeads, m.headWidth = cmp.Or(m.kvHeads, m.heads), cmp.Or(m.headWidth, m.hidden/m.heads)
	return m, m.readTypes(c)
}

// config remembers the first value that it could not read.
type config struct {
	root gjson.Result
	err  error
}

// get looks in the language model's part first, since a multimodal model has several.
func (c *config) get(keys ...string) (key string, value gjson.Result) {
	for _, part := range []string{"text_config.", "llm_config.", "language_config.", ""} {
		for _, key := range keys {
			if value := c.root.Get(part + key); value.Type != gjson.Null {
				return key, value
			}
		}
	}
	return "", gjson.Result{}
}

func (c *config) size(keys ...string) float64 {
	const maxSize = 1 << 31
	key, value := c.get(keys...)
	if key != "" &&
		(value.Type != gjson.Number || value.Num < 0 || value.Num > maxSize || value.Num != float64(value.Int())) {
		c.err = cmp.Or(c.err, fmt.Errorf("%s is %.40s, not a whole number", key, value.Raw))
		return 0
	}
	return value.Num
}

func (c *config) windows() (windows []float64) {
	_, enabled := c.get("use_sliding_window")
	_, window := c.get("sliding_window")
	if enabled.Type == gjson.False || window.Num < 1 {
		return nil
	}
	_, types := c.get("layer_types")
	for _, layer := range types.Array() {
		windows = append(windows, 0)
		if strings.HasPrefix(layer.Str, "sliding") {
			windows[len(windows)-1] = window.Num
		}
	}
	if windows == nil {
		return []float64{window.Num}
	}
	return windows
}

func (m *Model) readTypes(c *config) error {
	m.activations = bfloat16 // engines serve a float32 checkpoint in sixteen bits too
	if _, name := c.get("dtype", "torch_dtype"); strings.TrimPrefix(name.Str, "torch.") == "float16" {
		m.activations = float16s
	}
	_, quantisation := c.get("quantization_config")
	weights, err := quantised(quantisation, m.activations)
	spared := quantisation.Get("[modules_to_not_convert,ignore,ignored_layers,exclude_modules].@flatten").Array()
	unless := func(suffixes ...string) Element {
		if slices.ContainsFunc(spared, func(module gjson.Result) bool {
			return slices.ContainsFunc(
				suffixes,
				func(suffix string) bool { return strings.HasSuffix(strings.TrimRight(module.Str, ".*"), suffix) },
			)
		}) {
			return m.activations
		}
		return weights
	}
	m.attentionWeights, m.mlpWeights, m.expertWeights = unless("self_attn", "o_proj"), unless(".mlp"), weights
	return err
}

// quantised returns the type of the weights. Its Arithmetic is the activations', unless those are quantised too.
func quantised(quantisation gjson.Result, activations Element) (Element, error) {
	method := strings.ToLower(quantisation.Get("quant_method").Str + " " + quantisation.Get("quant_algo").Str)
	group := quantisation.Get("config_groups.@values.0")
	bits := cmp.Or(quantisation.Get("bits").Num, quantisation.Get("w_bit").Num, group.Get("weights.num_bits").Num)
	inputs := group.Get("input_activations")
	switch {
	case !quantisation.IsObject():
		return activations, nil
	case strings.Contains(method, "nvfp4"), inputs.Get("num_bits").Num == 4:
		return float4s, nil
	case strings.Contains(method, "mxfp4"):
		const withScales = 4.25 / 8
		return Element{"mxfp4", withScales, activations.Arithmetic}, nil
	case strings.Contains(method, "fp8"), bits == 8 && inputs.Get("type").Str == "float":
		return float8s, nil
	case bits == 8 && inputs.Get("type").Str == "int":
		return int8s, nil
	case bits >= 1 && bits <= 16:
		return Element{fmt.Sprintf("%g-bit", bits), bits / 8, activations.Arithmetic}, nil
	}
	return Element{}, fmt.Errorf(
		"its quantization_config (%.40q) does not say how wide the weights are; add \"bits\" to it",
		strings.TrimSpace(method),
	)
}
