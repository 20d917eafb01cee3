package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream"
)

const (
	authTimeout = time.Minute
	// maxAuthBody is how much of an answer is read to keep its connection.
	maxAuthBody = 64 << 10
)

func (x *Exchange) checkExternally(g *snapshot.Guard) verdict {
	if x.ctx == nil {
		return undecided
	}
	auth := g.External
	ctx, cancel := context.WithTimeout(x.ctx, authTimeout)
	defer cancel()
	answer, err := x.ask(ctx, auth)
	if err != nil {
		return x.deny(authFailed, err)
	}
	_, _ = io.CopyN(io.Discard, answer.Body, maxAuthBody)
	_ = answer.Body.Close()
	x.authCookies = answer.Header.Values("Set-Cookie")

	switch status := answer.StatusCode; {
	case status/100 == 2:
		x.authAnswer = answer.Header
		return passed
	case status == http.StatusUnauthorized && auth.SignIn != nil:
		x.refused = nil
		x.redirectTo(http.StatusFound, bytesOf(x.expand(auth.SignIn)))
		return denied
	case status == http.StatusUnauthorized:
		x.refuse(unauthorized, nil)
		for _, challenge := range answer.Header.Values("WWW-Authenticate") {
			x.addReplyField("WWW-Authenticate", challenge)
		}
		return denied
	case status == http.StatusForbidden:
		return x.deny(forbidden, nil)
	default:
		return x.deny(authFailed, fmt.Errorf("the auth service answered %d", status))
	}
}

// passAuthHeaders tells the pod what the auth service said. The client's own
// fields of those names go, even where the service gave none or was not asked.
func (x *Exchange) passAuthHeaders(auth *snapshot.ExternalAuth) {
	for _, name := range auth.Headers {
		x.req.Header = slices.DeleteFunc(x.req.Header, func(f message.Field) bool { return sameName(view(f.Name), name) })
	}
	for _, name := range auth.Headers {
		for _, value := range x.authAnswer.Values(name) {
			x.req.Header.Add(bytesOf(name), bytesOf(value))
		}
	}
}

func (x *Exchange) addAuthCookies(status int, h *message.Header) {
	if len(x.authCookies) == 0 || status >= http.StatusBadRequest && !x.rule.Filters.Guard.External.AlwaysSetCookie {
		return
	}
	for _, value := range x.authCookies {
		h.Add(bytesOf("Set-Cookie"), bytesOf(value))
	}
	x.keepFromSharedCaches(h)
}

// ask sends the subrequest, as a second exchange if a rule leads to the service.
func (x *Exchange) ask(ctx context.Context, auth *snapshot.ExternalAuth) (*http.Response, error) {
	sub, client := x.subrequest(auth), x.router.rules.auth
	if !isPlain(sub.raw) { // the request's path may be part of it
		if _, hasDots := sub.loosely(sub.raw); hasDots || !isValid(sub.raw) {
			return nil, errors.New("the auth URL's path is ambiguous")
		}
	}
	if sub.rule = x.rule.authRule; sub.rule == nil {
		sub.addForwarded()
		return client.toHost(ctx, sub.req, auth)
	}
	sub.ctx = ctx
	step := sub.choose()
	for step == Forward {
		answer, err := client.toPod(ctx, sub)
		var failed upstream.DialError
		if !errors.As(err, &failed) {
			return answer, err
		}
		step = sub.DialFailed(ctx, failed.Err)
	}
	return nil, fmt.Errorf("the auth service cannot be reached: %s", cmp.Or(sub.detail, sub.refused.text))
}

func (x *Exchange) subrequest(auth *snapshot.ExternalAuth) *Exchange {
	path, query := cut(x.expand(auth.Target), '?')
	if query != "" {
		query = "?" + query
	}
	req := &message.Request{
		Method: bytesOf(auth.Method), Host: bytesOf(cmp.Or(auth.Host, x.host)), Path: bytesOf(path), Query: bytesOf(query),
		Header: slices.Clone(x.req.Header), Conn: x.req.Conn,
	}
	// Auth services believe these, and a client must not choose what is asked about.
	for _, f := range [...]snapshot.HeaderField{
		{Name: "X-Original-URL", Value: x.scheme() + "://" + x.authority + x.raw + x.query},
		{Name: "X-Original-URI", Value: x.raw + x.query},
		{Name: "X-Original-Method", Value: view(x.req.Method)},
		{Name: "X-Forwarded-Uri", Value: x.raw + x.query},
		{Name: "X-Forwarded-Method", Value: view(x.req.Method)},
		{Name: "X-Forwarded-Host", Value: x.authority},
		{Name: "X-Scheme", Value: x.scheme()},
		{Name: "X-Sent-From", Value: "nginx-ingress-controller"},
		{Name: "X-Auth-Request-Redirect", Value: x.expand(auth.Return)},
	} {
		req.Header = slices.DeleteFunc(req.Header, func(old message.Field) bool { return sameName(view(old.Name), f.Name) })
		req.Header.Add(bytesOf(f.Name), bytesOf(f.Value))
	}
	req.Header.Del("Expect")
	sub := &Exchange{state: state{
		router: x.router, req: req, start: x.start, client: x.client, trusted: true, secure: x.secure, sender: x.sender,
		authority: x.authority, host: x.host, port: x.port, raw: path, query: query,
	}}
	sub.path = sub.decode(path, keepSlashes)
	return sub
}

// standardRequest copies every byte: a transport may use them after it has returned.
func standardRequest(ctx context.Context, req *message.Request, useTLS bool) *http.Request {
	u := &url.URL{Scheme: "http", Host: "auth", RawPath: string(req.Path), RawQuery: strings.TrimPrefix(string(req.Query), "?")}
	if u.Path = string(appendDecoded(nil, u.RawPath, everything)); useTLS {
		u.Scheme = "https"
	}
	header := http.Header{}
	for _, f := range req.Header {
		header.Add(string(f.Name), string(f.Value))
	}
	if cookies := header.Values("Cookie"); len(cookies) > 1 {
		header.Set("Cookie", strings.Join(cookies, "; "))
	}
	if header["User-Agent"] == nil {
		header.Set("User-Agent", "") // else Go names itself
	}
	return (&http.Request{Method: string(req.Method), URL: u, Host: string(req.Host), Header: header}).WithContext(ctx)
}
