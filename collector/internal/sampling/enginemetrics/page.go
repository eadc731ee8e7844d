package enginemetrics

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
	"github.com/kernelight/kernelight/collector/internal/sampling"
	"github.com/kernelight/kernelight/internal/engines"
)

const (
	scrapeTimeout = 5 * time.Second
	// idleTimeout closes our side of a connection first. The engines close theirs after 5 s.
	idleTimeout = 3 * time.Second
)

// errNoPort is usual on all but the first host of a multi-node engine.
var errNoPort = errors.New("it has no port open here, or none that this user may see")

// metricsPage fetches one engine's /metrics.
type metricsPage struct {
	name   string // It is shown to people, so it holds no secret.
	url    string
	client *http.Client
}

// findPage returns the page at an engine's URL, or else the page that the engine's process serves.
func findPage(engine *sampling.Engine) (*metricsPage, error) {
	if engine.URL != nil {
		return pageAtURL(engine.URL), nil
	}
	return pageOfProcess(engine.Launcher)
}

// pageAtURL takes the URL of a page, or that of its server.
func pageAtURL(address *url.URL) *metricsPage {
	if path.Base(address.Path) != "metrics" {
		address = address.JoinPath("metrics")
	}
	client := enginehttp.NewClient(&http.Transport{IdleConnTimeout: idleTimeout})
	return &metricsPage{name: address.Host, url: address.String(), client: client}
}

// pageOfProcess returns the page on a server's Unix socket or TCP port, reached in its own network namespace.
func pageOfProcess(server launcher.Launcher) (page *metricsPage, err error) {
	network, name := "unix", server.UnixSocket()
	address := name
	switch {
	case name == "":
		network = "tcp"
		name, err = httpAddress(server)
		if err != nil {
			return nil, err
		}
		address = name
	case name[0] != '@': // It is a file, and not an abstract socket.
		address = proc.ResolvePath(server.PID, name)
	}
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = proc.InNetwork(server.PID, func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	client := enginehttp.NewClient(&http.Transport{DialContext: dial, IdleConnTimeout: idleTimeout})
	return &metricsPage{name: name, url: "http://localhost/metrics", client: client}, nil
}

// httpAddress returns where a server accepts HTTP. It only returns a port that the process itself holds,
// because the port on its command line may be another program's.
func httpAddress(server launcher.Launcher) (string, error) {
	listening := proc.ListeningAddresses(server.PID)
	if i := slices.IndexFunc(listening, server.HasHTTPPort); i >= 0 {
		return listening[i].String(), nil
	}
	holdsOtherPorts := server.Engine == engines.VLLM || server.Engine == engines.SGLang
	if len(listening) == 0 || holdsOtherPorts {
		return "", errNoPort
	}
	return listening[0].String(), nil
}

// read returns the page's text. Some versions redirect to the path with a final slash, so after a redirect it
// tries that path. It follows no other redirect.
func (p *metricsPage) read(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	for _, suffix := range []string{"", "/"} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url+suffix, nil)
		if err != nil {
			return nil, err
		}
		request.Header.Set("Accept-Encoding", "identity") // Compressing would cost the engine's serving thread.
		response, err := p.client.Do(request)
		if err != nil {
			return nil, enginehttp.WithoutURL(err)
		}
		text, err := io.ReadAll(io.LimitReader(response.Body, enginehttp.MaxResponseSize))
		_ = response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return text, err
		}
		if isRedirect := response.StatusCode/100 == 3; !isRedirect {
			message := "/metrics answered " + response.Status
			return nil, &enginehttp.StatusError{Status: response.StatusCode, Message: message}
		}
	}
	return nil, errors.New("/metrics redirects elsewhere")
}
