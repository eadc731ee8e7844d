package quote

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

// keyRule is one of gitleaks' rules, each of which knows the form of one service's keys.
type keyRule struct {
	pattern    func() *regexp.Regexp // compiled once a line has one of the rule's keywords
	group      int                   // that holds the key, or 0 for the first that matched
	minEntropy float64
}

type keyRules struct {
	keywords  *ahocorasick.Trie
	byKeyword map[string][]*keyRule
}

// vendorRules reads gitleaks' rules when the first line is quoted. Its own loader would compile them all.
var vendorRules = sync.OnceValue(func() keyRules {
	var config gitleaks.ViperConfig
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), &config); err != nil {
		panic(err) // The text is compiled in, and a test reads it.
	}
	byKeyword, keywords := map[string][]*keyRule{}, ahocorasick.NewTrieBuilder()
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
	return keyRules{keywords.Build(), byKeyword}
})

// findVendorKeys returns the keys in a line that have the form of some service's.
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

// entropy is Shannon's, in bits for each byte.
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
