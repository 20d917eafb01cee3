package rules

import (
	"crypto/md5"
	"encoding/hex"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/session/cookie"
)

// An nginxIndex maps the values that ingress-nginx gives in persistent mode to
// their pods, until the pool changes.
type nginxIndex struct {
	stale <-chan struct{}
	pods  map[string]affinity.PodID
}

// adopt starts a session on the pod that a cookie from ingress-nginx names, if any.
func (x *Exchange) adopt(b *backend, j *jar) {
	for value := range x.cookies(b.issuer.Adopt.Name) {
		if value, _ = cut(value, '|'); len(value) != hex.EncodedLen(md5.Size) {
			continue
		}
		if pod, ok := b.nginxPods()[value]; ok {
			j.held = cookie.Session{Key: b.issuer.newKey(), Ticket: affinity.Ticket{Pod: pod, Placed: x.start.UnixMicro()}}
			if m := b.pool.Member(pod); m == nil || !serves(m) {
				j.held.Ticket.Placed = 1 // a recent time would tell the pool that another replica has seen the pod serve
			}
			j.match, j.hasOther = matchName, false
			return
		}
	}
}

// isNginxValue reports whether a value ends as those of ingress-nginx do in
// either mode, with the digest of a backend.
func isNginxValue(value string) bool {
	_, backend := cut(value, '|')
	return len(backend) == hex.EncodedLen(md5.Size) && strings.Trim(backend, digits+"abcdef") == ""
}

func (b *backend) nginxPods() map[string]affinity.PodID {
	stale := b.pool.Changed()
	if index := b.issuer.nginxPods.Load(); index != nil && index.stale == stale {
		return index.pods
	}
	pods := map[string]affinity.PodID{}
	for _, m := range b.pool.Members() {
		for _, e := range m.Pod().Endpoints {
			addr, ok := e.AddrPort(b.Port)
			if !ok {
				continue
			}
			for _, upstream := range b.issuer.Adopt.Upstreams {
				sum := md5.Sum([]byte(upstream + addr.String()))
				pods[hex.EncodeToString(sum[:])] = m.ID()
			}
		}
	}
	b.issuer.nginxPods.Store(&nginxIndex{stale, pods})
	return pods
}

// mistakesSameSiteNone reports whether the client is a browser that drops such a
// cookie or takes it for Strict, by the same signs as ingress-nginx.
func (x *Exchange) mistakesSameSiteNone() bool {
	agent, _ := x.req.Header.Get("User-Agent")
	has := func(sign string) bool { return strings.Contains(view(agent), sign) }
	return has("Chrome/4") || has("Chrome/5") || has("Chrome/6") || has("CPU iPhone OS 12") || has("iPad; CPU OS 12") ||
		has("Macintosh") && has("Intel Mac OS X 10_14") && has("Safari") && !has("Chrome")
}
