package native

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/compile/dialect"
	"limpet.dev/limpet/internal/model/snapshot"
)

const (
	maxSources  = 8
	maxWait     = 10 * time.Minute
	defaultWait = 30 * time.Second
)

// defaultPolicy has no affinity, and the cookie that the pool would have.
func defaultPolicy(pool string) snapshot.Policy {
	sum := sha256.Sum256([]byte(pool))
	return snapshot.Policy{
		Timeout: affinity.DefaultTimeout,
		Cookie: snapshot.Cookie{
			Name: "limpet-" + hex.EncodeToString(sum[:5]), Path: "/", HTTPOnly: true, Idle: affinity.DefaultTimeout,
		},
	}
}

func parseOnFailure(text string) (p snapshot.Policy, bad *dialect.Problem) {
	word, deadline, hasDeadline := strings.Cut(text, ":")
	switch {
	case text == "move":
	case text == "fail":
		p.OnFailure = affinity.FailOnFailure
	case word == "wait":
		if p.OnFailure, p.Wait = affinity.WaitOnFailure, defaultWait; hasDeadline {
			deadline = strings.TrimSpace(deadline)
			if d, err := time.ParseDuration(deadline); err == nil && d == 0 {
				p.Wait = 0
			} else {
				p.Wait, bad = dialect.ParseDuration(deadline, maxWait)
			}
		}
	default:
		bad = dialect.UnknownWord(text, []string{"move", "fail", "wait:30s"})
	}
	return p, bad
}

var namedSources = map[string]snapshot.SourceKind{
	"cookie": snapshot.AppCookie, "header": snapshot.Header, "query": snapshot.Query, "path": snapshot.Path,
	"learn-header": snapshot.LearnHeader, "learn-cookie": snapshot.LearnCookie,
}

// ParseSources reads the value of the annotation affinity.
func ParseSources(text string) ([]snapshot.Source, *dialect.Problem) {
	if text == "none" {
		return nil, nil
	}
	items := strings.Split(strings.TrimSuffix(text, ","), ",")
	if len(items) > maxSources {
		return nil, dialect.Bad(fmt.Sprintf("there are %d sources", len(items)), fmt.Sprintf("name at most %d", maxSources))
	}
	var sources []snapshot.Source
	for _, item := range items {
		source, p := parseSource(strings.TrimSpace(item))
		if p != nil {
			return nil, p
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func parseSource(item string) (snapshot.Source, *dialect.Problem) {
	switch item {
	case "client-ip":
		return snapshot.Source{Kind: snapshot.ClientIP}, nil
	case "cookie":
		return snapshot.Source{Kind: snapshot.IssuedCookie}, nil
	case "none":
		return snapshot.Source{}, dialect.Bad("none stands beside other sources", "write it alone, or leave it out")
	}
	word, name, named := strings.Cut(item, ":")
	kind, known := namedSources[strings.TrimSpace(word)]
	s := snapshot.Source{Kind: kind, Name: strings.TrimSpace(name)}
	switch {
	case !known:
		if named {
			word += ":NAME"
		}
		p := dialect.UnknownWord(word, []string{
			"client-ip", "cookie", "cookie:NAME", "header:NAME", "query:NAME", "path:NAME", "learn-header:NAME", "learn-cookie:NAME", "none",
		})
		p.Cause = strings.Replace(p.Cause, "path:NAME,", "path:/rooms/{key},", 1)
		if named {
			p.Fix = strings.Replace(p.Fix, "NAME", fmt.Sprintf("%.60s", s.Name), 1)
		}
		return s, p
	case kind == snapshot.Path:
		s.Name = strings.TrimSuffix(s.Name, "/")
		return s, checkKeyPath(s.Name)
	case s.Name == "":
		return s, dialect.Bad(fmt.Sprintf("%q has no name", item), fmt.Sprintf("write %s:NAME", word))
	case kind == snapshot.Query && !strings.ContainsFunc(s.Name, func(c rune) bool { return c <= ' ' || c == '&' || c == '=' }):
		return s, nil
	case !httpguts.ValidHeaderFieldName(s.Name):
		return s, dialect.Bad(
			fmt.Sprintf("%.60q is not a valid name for a %s", s.Name, strings.TrimPrefix(word, "learn-")),
			"use letters, digits, - and _",
		)
	}
	return s, nil
}

func checkKeyPath(pattern string) *dialect.Problem {
	segments := strings.Split(pattern, "/")
	at := slices.Index(segments, "{key}")
	if at < 1 || segments[0] != "" || slices.Contains(segments[1:], "") ||
		strings.ContainsAny(strings.Replace(pattern, "{key}", "", 1), "{}?# ") {
		return dialect.Bad(
			fmt.Sprintf("%.60q is not a path with {key} as one whole segment", pattern),
			"write one such as path:/rooms/{key}; * stands for any segment",
		)
	}
	return nil
}
