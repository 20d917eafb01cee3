package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

// A marker is where a response names its pod.
type marker struct {
	header  string
	pattern *regexp.Regexp
}

// usualMarkers are those of common echo servers and debugging set-ups.
var usualMarkers = []marker{
	{header: "X-Pod"}, {header: "X-Pod-Name"}, {header: "X-Hostname"}, {header: "X-Backend-Server"}, {header: "X-Upstream"},
	{pattern: regexp.MustCompile(`(?i)"(?:pod|pod_?name)"\s*:\s*"([\w.-]+)"`)},
	{pattern: regexp.MustCompile(`(?im)^\s*(?:hostname|pod|pod name|server name):\s+([\w.-]+)`)},
	{pattern: regexp.MustCompile(`(?i)"hostname"\s*:\s*"([\w.-]+)"`)},
	{pattern: regexp.MustCompile(`\A\s*([\w.]+-[\w.-]+)\s*\z`)},
}

func (m marker) String() string {
	if m.pattern != nil {
		return "the body pattern " + m.pattern.String()
	}
	return "the header " + m.header
}

// pod returns "" if the response does not name one.
func (m marker) pod(r *response) string {
	name := r.Header.Get(m.header)
	if m.pattern != nil {
		if match := m.pattern.FindSubmatch(r.body); match != nil {
			name = string(match[min(1, len(match)-1)])
		}
	}
	return strings.TrimSpace(name[:min(len(name), 253)])
}

// findMarker makes a few requests, so that a wrong URL fails at once and not after them all.
func (t *test) findMarker(ctx context.Context) (err error) {
	candidates := usualMarkers
	if t.marker != (marker{}) {
		candidates = []marker{t.marker}
	}
	for range 3 {
		var r *response
		if r, err = t.get(ctx, newSession()); err != nil {
			return err
		}
		for _, m := range candidates {
			if r.StatusCode < http.StatusInternalServerError && m.pod(r) != "" {
				t.marker = m
				return nil
			}
		}
		switch location := r.Header.Get("Location"); {
		case location != "":
			err = fmt.Errorf("the URL redirects to %.200q; give that one", location)
		case r.StatusCode >= http.StatusInternalServerError:
			err = fmt.Errorf("the URL answers %d %s; check that its pods are ready", r.StatusCode, http.StatusText(r.StatusCode))
		case r.StatusCode >= http.StatusBadRequest:
			err = fmt.Errorf("the URL answers %d %s; check its path, and give a host name with -H 'Host: NAME'", r.StatusCode, http.StatusText(r.StatusCode))
		case len(candidates) == 1:
			err = fmt.Errorf("the response does not have %s", t.marker)
		default:
			err = errors.New("the response does not say which pod sent it; give --pod-header NAME or --pod-pattern REGEXP")
		}
	}
	return err
}
