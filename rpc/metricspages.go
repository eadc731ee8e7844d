package rpc

import (
	"slices"

	"github.com/kernelight/kernelight/collector"
)

// claimSampling returns what the receiver's agent should sample. A metrics URL that is not on loopback gives the
// same page to every target. So only the first receiver to ask gets those URLs, until it calls releaseMetricsURLs.
func (r *receiver) claimSampling() collector.Sampling {
	sampling := r.Sampling
	if len(sampling.MetricsURLs) == 0 || r.metricsOwner.CompareAndSwap(nil, r) {
		return sampling
	}
	sampling.NamedElsewhere = true
	sampling.MetricsURLs = slices.DeleteFunc(slices.Clone(sampling.MetricsURLs), func(url string) bool {
		return !collector.Engine{URL: url}.IsOnLoopback()
	})
	return sampling
}

// releaseMetricsURLs lets the next target that connects read the shared metrics URLs, if this receiver had them.
func (r *receiver) releaseMetricsURLs() { r.metricsOwner.CompareAndSwap(r, nil) }
