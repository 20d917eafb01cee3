package sticky

import (
	"crypto/md5"
	"encoding/hex"
	"strings"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/door/httpgw/text"
	"limpet.dev/limpet/internal/session/cookie"
)

// An nginxIndex maps the values that ingress-nginx gives in persistent mode to
// their pods, until the pool changes.
type nginxIndex struct {
	stale <-chan struct{}
	pods  map[string]affinity.PodID
}

// adopt starts a session on the pod that a cookie from ingress-nginx names, if any.
func (s *Session) adopt() {
	for value := range s.req.Cookies(s.issuer.Adopt.Name) {
		if value, _ = text.Cut(value, '|'); len(value) != hex.EncodedLen(md5.Size) {
			continue
		}
		if pod, ok := s.issuer.podsByNginxValue()[value]; ok {
			s.held = cookie.Session{Key: s.issuer.NewKey(), Ticket: affinity.Ticket{Pod: pod, Placed: s.req.Start.UnixMicro()}}
			if m := s.issuer.pool.Member(pod); m == nil || m.Pod().State == affinity.NotReady {
				s.held.Ticket.Placed = 1 // a recent time would tell the pool that another replica has seen the pod serve
			}
			s.match, s.hasOther = matchName, false
			return
		}
	}
}

// isNginxValue reports whether a value ends as those of ingress-nginx do in
// either mode, with the digest of a backend.
func isNginxValue(value string) bool {
	_, backend := text.Cut(value, '|')
	return len(backend) == hex.EncodedLen(md5.Size) && strings.Trim(backend, text.Digits+"abcdef") == ""
}

func (is *Issuer) podsByNginxValue() map[string]affinity.PodID {
	stale := is.pool.Changed()
	if index := is.nginxPods.Load(); index != nil && index.stale == stale {
		return index.pods
	}
	pods := map[string]affinity.PodID{}
	for _, m := range is.pool.Members() {
		for _, e := range m.Pod().Endpoints {
			addr, ok := e.AddrPort(is.backend.Port)
			if !ok {
				continue
			}
			for _, upstream := range is.Adopt.Upstreams {
				sum := md5.Sum([]byte(upstream + addr.String()))
				pods[hex.EncodeToString(sum[:])] = m.ID()
			}
		}
	}
	is.nginxPods.Store(&nginxIndex{stale, pods})
	return pods
}

// mistakesSameSiteNone reports whether the client is a browser that drops such a
// cookie or takes it for Strict, by the same signs as ingress-nginx.
func (s *Session) mistakesSameSiteNone() bool {
	agent, _ := s.req.Head.Header.Get("User-Agent")
	has := func(sign string) bool { return strings.Contains(text.View(agent), sign) }
	return has("Chrome/4") || has("Chrome/5") || has("Chrome/6") || has("CPU iPhone OS 12") || has("iPad; CPU OS 12") ||
		has("Macintosh") && has("Intel Mac OS X 10_14") && has("Safari") && !has("Chrome")
}
