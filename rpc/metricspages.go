package rpc

import (
	"slices"

	"github.com/kernelight/kernelight/collector"
)

// sampling returns what the receiver's agent samples. A page that is not on loopback is the
// same from every place, so only the first receiver to ask reads it, until it releases the pages.
func (r *receiver) sampling() collector.Sampling {
	sampling := r.Sampling
	if len(sampling.MetricsURLs) == 0 || r.pageReader.CompareAndSwap(nil, r) {
		return sampling
	}
	sampling.NamedElsewhere = true
	sampling.MetricsURLs = slices.DeleteFunc(slices.Clone(sampling.MetricsURLs), func(url string) bool {
		return !collector.Engine{URL: url}.IsOnLoopback()
	})
	return sampling
}

// releasePages lets the next place that connects read the pages.
func (r *receiver) releasePages() { r.pageReader.CompareAndSwap(r, nil) }
