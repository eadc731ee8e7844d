package sanitize

import (
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	ahocorasick "github.com/BobuSumisu/aho-corasick"
	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"

	"github.com/kernelight/kernelight/internal/redact"
)

// keyRule is one rule of gitleaks, which recognizes the keys of one service by their form.
type keyRule struct {
	// pattern compiles the rule when a line first has one of its keywords.
	pattern func() *regexp.Regexp
	// group is the pattern's group that holds the key. Zero means the first group that matched.
	group      int
	minEntropy float64
}

// keyRuleIndex finds the rules that are worth trying on a line, by the keywords in it.
type keyRuleIndex struct {
	keywords  *ahocorasick.Trie
	byKeyword map[string][]*keyRule
}

// vendorRules parses the rules of gitleaks on first use. The loader of gitleaks would compile them all, which is slow.
var vendorRules = sync.OnceValue(func() keyRuleIndex {
	var config gitleaks.ViperConfig
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &config); err != nil {
		panic(err) // The text is compiled in, and a test reads it.
	}
	byKeyword := map[string][]*keyRule{}
	keywords := ahocorasick.NewTrieBuilder()
	for _, r := range config.Rules {
		// A rule with a path is for one kind of source file. The generic rule takes "key: request-id" for a secret.
		if r.Regex == "" || r.Path != "" || r.ID == "generic-api-key" {
			continue
		}
		compile := func() *regexp.Regexp { return regexp.MustCompile(r.Regex) }
		rule := &keyRule{pattern: sync.OnceValue(compile), group: r.SecretGroup, minEntropy: r.Entropy}
		for _, keyword := range r.Keywords {
			keyword = strings.ToLower(keyword)
			byKeyword[keyword] = append(byKeyword[keyword], rule)
			keywords.AddString(keyword)
		}
	}
	return keyRuleIndex{keywords.Build(), byKeyword}
})

// findVendorKeys returns the parts of a line that have the form of some service's API key.
func findVendorKeys(line string) (keys []redact.Span) {
	rules := vendorRules()
	var tried []*keyRule
	for _, match := range rules.keywords.MatchString(strings.ToLower(line)) {
		for _, rule := range rules.byKeyword[match.MatchString()] {
			if !slices.Contains(tried, rule) {
				tried = append(tried, rule)
				keys = append(keys, rule.find(line)...)
			}
		}
	}
	return keys
}

// find returns the keys in a line that match the rule and are random enough.
func (r *keyRule) find(line string) (keys []redact.Span) {
	for _, at := range r.pattern().FindAllStringSubmatchIndex(line, -1) {
		group := r.group
		for i := 1; group == 0 && 2*i < len(at); i++ {
			if at[2*i+1] > at[2*i] {
				group = i
			}
		}
		key := redact.Span{Start: at[2*group], End: at[2*group+1]}
		if key.End > key.Start && entropy(line[key.Start:key.End]) > r.minEntropy {
			keys = append(keys, key)
		}
	}
	return keys
}

// entropy returns the Shannon entropy of a text, in bits per byte.
func entropy(text string) (bits float64) {
	var counts [256]int
	for i := range len(text) {
		counts[text[i]]++
	}
	for _, count := range counts {
		if count > 0 {
			share := float64(count) / float64(len(text))
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
