// Package enginehttp holds what the profiler's client and the metrics scraper share for talking to an engine over HTTP.
package enginehttp

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// MaxResponseSize bounds what is read of any answer. The largest is a /metrics page.
const MaxResponseSize = 16 << 20

// ParseURL returns a server's base URL. It accepts the forms that people have to hand, such as "host:8000"
// or a URL that ends in /v1.
func ParseURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the engine's URL must look like http://127.0.0.1:8000")
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1")
	return base, nil
}

// IsLoopback reports whether a host name or address means "this machine" wherever it is used.
func IsLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}

// NewClient returns a client that follows no redirect, so that a request and its key reach only the named server.
func NewClient(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// WithoutURL strips the URL, which may hold a key, from an error of http.Client.Do.
func WithoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// StatusError is an answer whose status is not 200.
type StatusError struct {
	Status  int
	Message string
}

func (e *StatusError) Error() string { return e.Message }

// Status returns the status of a StatusError, or 0 for nil and for any other error.
func Status(err error) int {
	if statusErr, ok := errors.AsType[*StatusError](err); ok {
		return statusErr.Status
	}
	return 0
}

// HasStatus reports whether err is a StatusError with one of the statuses.
func HasStatus(err error, statuses ...int) bool { return slices.Contains(statuses, Status(err)) }
