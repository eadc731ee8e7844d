package collector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"time"
)

const (
	scrapeTimeout = 5 * time.Second
	maxPageSize   = 16 << 20
)

// metricsPage is the way to an engine's /metrics.
type metricsPage struct {
	name   string // for people, with no secret
	url    string
	client *http.Client
}

func newMetricsPage(name, address string, dial func(context.Context, string, string) (net.Conn, error)) *metricsPage {
	transport := &http.Transport{DialContext: dial, IdleConnTimeout: 3 * time.Second} // under the engines' 5 s
	return &metricsPage{name, address, &http.Client{Transport: transport, CheckRedirect: noRedirects}}
}

// pageAt takes a page's own URL, or its server's.
func pageAt(text string) (*metricsPage, error) {
	base, err := Engine{URL: text}.base()
	if err != nil {
		return nil, err
	}
	if filepath.Base(base.Path) != "metrics" {
		base = base.JoinPath("metrics")
	}
	return newMetricsPage(base.Host, base.String(), nil), nil
}

// errNoPort is usual on all but the first host of an engine.
var errNoPort = errors.New("it has no port open here, or none that this user may see")

// metricsPage goes only to a port that the engine itself holds: its usual one may be another program's.
func (l launcher) metricsPage() (*metricsPage, error) {
	network, address := "unix", l.flag("--socket", "--uds")
	name := address
	switch {
	case address == "":
		open := listeningAddresses(l.pid)
		i := slices.IndexFunc(open, l.isItsPort)
		if i < 0 && (len(open) == 0 || l.engine == vllm || l.engine == sglang) { // which hold other ports too
			return nil, errNoPort
		}
		network, address = "tcp", open[max(i, 0)].String()
		name = address
	case address[0] != '@':
		address = seenBy(l.pid, address)
	}
	return newMetricsPage(
		name,
		"http://localhost/metrics",
		func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
			err = l.inItsNetwork(func() (err error) {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
				return err
			})
			return conn, err
		},
	), nil
}

func (p *metricsPage) read(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	for _, suffix := range []string{"", "/"} { // some versions mount the page as a folder, and redirect to it
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url+suffix, nil)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Accept-Encoding", "identity")
		response, err := p.client.Do(request)
		if wrapped, ok := errors.AsType[*url.Error](err); ok { // its URL may hold a key
			return nil, wrapped.Err
		}
		page, err := io.ReadAll(io.LimitReader(response.Body, maxPageSize))
		_ = response.Body.Close()
		switch {
		case response.StatusCode == http.StatusOK:
			return page, err
		case response.StatusCode/100 != 3:
			return nil, &refusal{response.StatusCode, "/metrics answered " + response.Status}
		}
	}
	return nil, errors.New("/metrics redirects elsewhere")
}

func (l launcher) whyNoMetrics(err error) error {
	flag := map[string]string{sglang: "--enable-metrics", llamaCPP: "--metrics"}[l.engine]
	if flag != "" && refusedWith(err, http.StatusNotFound, http.StatusNotImplemented) {
		return fmt.Errorf("%w; launch it with %s", err, flag)
	}
	return err
}
