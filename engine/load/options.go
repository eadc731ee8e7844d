// Package load measures an OpenAI-compatible server under load: its time to first token (TTFT), time per output
// token (TPOT), end-to-end latency and throughput. It also says when its own figures should not be believed.
// docs/bench.md defines them.
//
// Only the kernelight command uses this package. It is not a stable API.
package load

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"
)

const (
	// maxRequests limits one level, because each result stays in memory until the level ends.
	maxRequests = 2_000_000
	// These limits only catch mistakes. They are far beyond what one server takes.
	maxConcurrency   = 20_000
	maxPromptTokens  = 4 << 20
	minRate, maxRate = 1e-3, 1e5
)

// Options says what to send, and where.
type Options struct {
	URL    string
	APIKey string
	// APIKeyVariable is the environment variable that the key came from. The error for a refused key names it.
	// If it is set and APIKey is not, the variable holds a key to an OpenAI account, which this server must not get.
	APIKeyVariable string
	// Model is the name to send. If it is "", the first model that the server lists is used.
	Model string
	// Completions uses /v1/completions instead of /v1/chat/completions.
	Completions bool
	// ExtraBody adds fields to each request. A null value removes that field.
	ExtraBody map[string]json.RawMessage
	// MetricsURLs are metrics pages, or servers whose /metrics is meant. With none, URL's own /metrics is read.
	MetricsURLs []string

	Workload Workload
	Levels   []Level
	// A level starts no request after Requests or Duration, whichever is set and comes first.
	Requests int
	Duration time.Duration
	// Timeout limits each request, and DrainTimeout the wait for an idle server before each level.
	Timeout, DrainTimeout time.Duration

	// IdleTimeout closes an unused connection; 0 means 2 s, well before vLLM's and SGLang's 5 s.
	IdleTimeout time.Duration
	// MaskSecrets, if set, hides secrets that are not ours, such as a gateway's own key, in a server's error.
	MaskSecrets func(string) string
	// Dial, if set, makes every connection.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Progress, if set, is called several times a second, and Finished with each request's result.
	Progress func(Progress)
	Finished func(Result)
	// Disturbed, if set, is asked after each level. If it returns true,
	// the level is run again, and only that second run is reported.
	Disturbed func(context.Context, Level) bool
}

// Level is one level of load. With Concurrency it is a closed loop, in which so many clients each wait for their
// answer. With Rate it is an open loop, in which so many requests arrive each second whatever the server does.
type Level struct {
	Concurrency int
	Rate        float64
}

// String names the level, as in "concurrency 8" or "0.5/s".
func (l Level) String() string {
	if l.Concurrency > 0 {
		return fmt.Sprint("concurrency ", l.Concurrency)
	}
	return fmt.Sprintf("%g/s", l.Rate)
}

// Progress is the state of a benchmark: warming up, waiting for the server to drain, or running a level.
type Progress struct {
	Level                  Level
	WarmingUp, Draining    bool
	Elapsed                time.Duration
	Done, Failed, InFlight int
}

// Validate returns an error if the options cannot be run. It makes no request.
func (o Options) Validate() error {
	if _, err := baseURL(o.URL); err != nil {
		return err
	}
	if _, err := o.metricsPages(); err != nil {
		return err
	}
	neverEnds := o.Requests == 0 && o.Duration <= 0
	if neverEnds || o.Requests < 0 || o.Requests > maxRequests {
		return fmt.Errorf("a level needs a duration, or from 1 to %d requests", maxRequests)
	}
	if len(o.Levels) == 0 {
		return errors.New("there is no level to run")
	}
	for _, level := range o.Levels {
		isClosedLoop := level.Concurrency > 0 && level.Concurrency <= maxConcurrency
		isOpenLoop := level.Rate >= minRate && level.Rate <= maxRate
		if isClosedLoop == isOpenLoop {
			return fmt.Errorf("a level is a concurrency from 1 to %d, or a rate from 0.001 to 100,000 a second",
				maxConcurrency)
		}
	}
	if strings.ContainsFunc(o.APIKey, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("the API key holds a control character; copy it again without line breaks")
	}
	return o.Workload.validate()
}

// misplacedCredentials matches a URL whose password holds a slash, ? or #. That ends the host early, so url.Parse does
// not see the credentials.
var misplacedCredentials = regexp.MustCompile(`://[^/?#]*:\d*(/[^?]*[^/?]|/?[#?][^=]*)@`)

// parseURL parses an HTTP URL, in which the scheme is optional, as in host:8000. It refuses credentials. Errors call
// the URL by the given name, and never quote it.
func parseURL(text, name string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("%s must look like http://127.0.0.1:8000", name)
	}
	if parsed.User != nil || misplacedCredentials.MatchString(text) {
		return nil, fmt.Errorf("leave the credentials out of %s, and put the key in KERNELIGHT_API_KEY", name)
	}
	return parsed, nil
}

// baseURL parses the server's URL, and removes a route such as /v1/chat/completions from its end.
func baseURL(text string) (*url.URL, error) {
	base, err := parseURL(text, "the server's URL")
	if err == nil {
		base.Path = withoutRoute(base.Path)
	}
	return base, err
}

// withoutRoute removes /v1, /v1/completions or /v1/chat/completions from the end of a path.
func withoutRoute(path string) string {
	path = strings.TrimRight(path, "/")
	for _, suffix := range []string{"/completions", "/chat", "/v1"} {
		path = strings.TrimSuffix(path, suffix)
	}
	return path
}

// metricsPages returns the URLs of the metrics pages. It leaves out repeats, whose counts would be added twice.
func (o Options) metricsPages() ([]*url.URL, error) {
	if len(o.MetricsURLs) == 0 {
		page, err := baseURL(o.URL)
		if err != nil {
			return nil, err
		}
		page.Path += "/metrics"
		return []*url.URL{page}, nil
	}
	var pages []*url.URL
	seen := map[string]bool{}
	for _, text := range o.MetricsURLs {
		page, err := parseURL(text, "the metrics' URL")
		if err != nil {
			return nil, err
		}
		if withoutRoute(page.Path) == "" {
			page.Path = "/metrics"
		}
		if !seen[page.String()] {
			seen[page.String()] = true
			pages = append(pages, page)
		}
	}
	return pages, nil
}
