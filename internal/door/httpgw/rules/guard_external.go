package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/request"
	"limpet.dev/limpet/internal/door/httpgw/route"
	"limpet.dev/limpet/internal/door/httpgw/sticky"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/upstream"
)

const (
	authTimeout = time.Minute
	// maxAuthBody is how much of an answer is read to keep its connection.
	maxAuthBody = 64 << 10
)

// An externalCheck asks an auth service, and passes its cookies on to the client.
type externalCheck struct {
	*snapshot.ExternalAuth
	rule *rule // that leads to the service, if any does
	// basic is set where a password would have done instead.
	basic *snapshot.BasicAuth
}

func newExternalCheck(r *rule) stage {
	g := r.Filters.Guard
	if g == nil || g.External == nil {
		return nil
	}
	c := &externalCheck{ExternalAuth: g.External, rule: r.authRule}
	if g.AnyOne {
		c.basic = g.Basic
	}
	return c
}

func (c *externalCheck) run(x *Exchange) Step {
	return x.wait(func(ctx context.Context) Step { return c.judge(ctx, x) })
}

func (c *externalCheck) judge(ctx context.Context, x *Exchange) Step {
	ctx, cancel := context.WithTimeout(ctx, authTimeout)
	defer cancel()
	answer, err := c.ask(ctx, c.subrequest(x))
	if err != nil {
		return x.refuse(authFailed, err)
	}
	_, _ = io.CopyN(io.Discard, answer.Body, maxAuthBody)
	_ = answer.Body.Close()
	x.auth = answer.Header

	switch status := answer.StatusCode; {
	case status/100 == 2:
		return next
	case status == http.StatusUnauthorized && c.SignIn != nil:
		return x.redirectTo(http.StatusFound, text.Bytes(x.req.Expand(c.SignIn, x.rule.Match.Regex)))
	case status == http.StatusUnauthorized:
		x.refuse(unauthorized, nil)
		for _, challenge := range answer.Header.Values("WWW-Authenticate") {
			x.addReplyField("WWW-Authenticate", challenge)
		}
		if c.basic != nil {
			x.addReplyField("WWW-Authenticate", c.basic.Challenge)
		}
		return Reply
	case status == http.StatusForbidden:
		return x.refuse(forbidden, nil)
	default:
		return x.refuse(authFailed, fmt.Errorf("the auth service answered %d", status))
	}
}

// ask sends the subrequest, as a second exchange if a rule leads to the service.
func (c *externalCheck) ask(ctx context.Context, sub *Exchange) (*http.Response, error) {
	// The request's path may be part of the URL.
	if !route.IsValid(sub.req.Raw) || route.HasDots(&sub.req.Buffer, sub.req.Raw) {
		return nil, errors.New("the auth URL's path is ambiguous")
	}
	client := sub.router.rules.auth
	if c.rule == nil {
		sub.req.AddForwarded()
		return client.toHost(ctx, sub.req.Head, c.ExternalAuth)
	}
	sub.rule, sub.req.Route = c.rule, c.rule.owner
	sub.todo = c.rule.stages[len(c.rule.stages)-1:] // only its choice of a backend
	defer sub.finish()
	step := sub.run(next)
	if step == Wait {
		step = sub.Resume(ctx)
	}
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

func (c *externalCheck) subrequest(x *Exchange) *Exchange {
	path, query := text.Cut(x.req.Expand(c.Target, x.rule.Match.Regex), '?')
	if query != "" {
		query = "?" + query
	}
	req := &message.Request{
		Method: text.Bytes(c.Method), Host: text.Bytes(cmp.Or(c.Host, x.req.Host)), Path: text.Bytes(path), Query: text.Bytes(query),
		Header: slices.Clone(x.req.Head.Header), Conn: x.req.Head.Conn,
	}
	// Auth services believe these, and a client must not choose what is asked about.
	for _, f := range [...]snapshot.HeaderField{
		{Name: "X-Original-URL", Value: x.req.Scheme() + "://" + x.req.Authority + x.req.Raw + x.req.Query},
		{Name: "X-Original-URI", Value: x.req.Raw + x.req.Query},
		{Name: "X-Original-Method", Value: x.req.Method()},
		{Name: "X-Forwarded-Uri", Value: x.req.Raw + x.req.Query},
		{Name: "X-Forwarded-Method", Value: x.req.Method()},
		{Name: "X-Forwarded-Host", Value: x.req.Authority},
		{Name: "X-Scheme", Value: x.req.Scheme()},
		{Name: "X-Sent-From", Value: "nginx-ingress-controller"},
		{Name: "X-Auth-Request-Redirect", Value: x.req.Expand(c.Return, x.rule.Match.Regex)},
	} {
		req.Header.DelFunc(func(old *message.Field) bool { return message.SameName(text.View(old.Name), f.Name) })
		req.Header.Add(text.Bytes(f.Name), text.Bytes(f.Value))
	}
	req.Header.Del("Expect")
	sub := &Exchange{req: request.Request{
		Head: req, Start: x.req.Start, Sender: x.req.Sender, Authority: x.req.Authority, Host: x.req.Host, Port: x.req.Port, Raw: path, Query: query,
	}}
	sub.router, sub.site = x.router, &noHost
	sub.req.Trusted, sub.req.Path = true, sub.req.Decode(path, text.KeepSlashes)
	return sub
}

// authCookies passes the auth service's cookies on to the client.
type authCookies struct{ *snapshot.ExternalAuth }

func newAuthCookies(r *rule) responseStage {
	if g := r.Filters.Guard; g != nil && g.External != nil {
		return authCookies{g.External}
	}
	return nil
}

func (c authCookies) respond(x *Exchange, status int, h *message.Header) {
	cookies := x.auth["Set-Cookie"]
	if len(cookies) == 0 || status >= http.StatusBadRequest && !c.AlwaysSetCookie {
		return
	}
	for _, value := range cookies {
		h.Add(text.Bytes("Set-Cookie"), text.Bytes(value))
	}
	sticky.KeepFromSharedCaches(h, &x.req.Buffer)
}
