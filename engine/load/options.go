// Package load measures an OpenAI-compatible server under load, and says when
// its own figures should not be believed. docs/bench.md defines them.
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
	maxRequests     = 2_000_000 // in a level; each is kept until its end
	maxConcurrency  = 20_000
	maxPromptTokens = 4 << 20
)

// Options says what to send, and where.
type Options struct {
	URL    string
	APIKey string
	// APIKeyVariable names where the key came from, for when it is refused.
	APIKeyVariable string
	// Model is the first that the server lists, if it is "".
	Model string
	// Completions uses /v1/completions instead of /v1/chat/completions.
	Completions bool
	// ExtraBody adds to each request, or with null removes one of our fields.
	ExtraBody map[string]json.RawMessage
	// MetricsURLs are pages, or servers whose /metrics they are. With none, the server's own is read.
	MetricsURLs []string

	Workload Workload
	Levels   []Level
	// A level starts no request after Requests or Duration, whichever is set and comes first.
	Requests int
	Duration time.Duration
	// Timeout ends a request, and DrainTimeout the wait before a level.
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
	// Disturbed, if set, is asked after each level. If it returns true, the level is run again and only that run is reported.
	Disturbed func(context.Context, Level) bool
}

// Level is one load: so many clients that each wait for their answer, or else so
// many arrivals a second, whatever the answers do.
type Level struct {
	Concurrency int
	Rate        float64
}

func (l Level) String() string {
	if l.Concurrency > 0 {
		return fmt.Sprint("concurrency ", l.Concurrency)
	}
	return fmt.Sprintf("%g/s", l.Rate)
}

// Progress is the state of a level.
type Progress struct {
	Level                  Level
	WarmingUp, Draining    bool
	Elapsed                time.Duration
	Done, Failed, InFlight int
}

// Validate says what is wrong with the options, if anything.
func (o Options) Validate() error {
	if _, err := baseURL(o.URL); err != nil {
		return err
	}
	if _, err := o.metricsPages(); err != nil {
		return err
	}
	if o.Requests < 0 || o.Requests > maxRequests || o.Requests == 0 && o.Duration <= 0 {
		return fmt.Errorf("a level needs a duration, or from 1 to %d requests", maxRequests)
	}
	if len(o.Levels) == 0 {
		return errors.New("there is no level to run")
	}
	for _, l := range o.Levels {
		if closed, open := l.Concurrency > 0 &&
			l.Concurrency <= maxConcurrency, l.Rate >= 1e-3 &&
			l.Rate <= 1e5; closed == open {
			return fmt.Errorf(
				"a level is a concurrency from 1 to %d, or a rate from 0.001 to 100,000 a second",
				maxConcurrency,
			)
		}
	}
	if strings.ContainsFunc(o.APIKey, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return errors.New("the API key holds a control character")
	}
	return o.Workload.validate()
}

var misplacedCredentials = regexp.MustCompile(`://[^/?#]*:\d*(/[^?]*[^/?]|/?[#?][^=]*)@`)

// parseURL accepts the forms that people have to hand, such as host:8000.
func parseURL(text, name string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("%s must look like http://127.0.0.1:8000", name)
	}
	// A password with a slash in it ends the host early, so that its @ lands further on.
	if parsed.User != nil || misplacedCredentials.MatchString(text) {
		return nil, fmt.Errorf("leave the credentials out of %s, and put the key in KERNELIGHT_API_KEY", name)
	}
	return parsed, nil
}

// baseURL takes a whole route too.
func baseURL(text string) (*url.URL, error) {
	base, err := parseURL(text, "the server's URL")
	if err == nil {
		base.Path = withoutRoute(base.Path)
	}
	return base, err
}

func withoutRoute(path string) string {
	path = strings.TrimRight(path, "/")
	for _, suffix := range []string{"/completions", "/chat", "/v1"} {
		path = strings.TrimSuffix(path, suffix)
	}
	return path
}

// metricsPages leaves out repeats, whose counts would be added twice.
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
