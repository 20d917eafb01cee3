package control

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/lookup"
	"limpet.dev/limpet/internal/session/cookie"
)

// A reading is one thing that a pasted value may be.
type reading struct {
	kind Kind
	lookup.Question
	// guess says that it is sure only if a route names its host or takes a key from it, and
	// fallback that it counts only if no other reading gives one, or if it finds a session.
	guess, fallback bool
}

// readings returns what a value may be, the likeliest first. The kind key is read like no kind,
// since people leave it at that, but it does not stand for a digest.
func readings(kind Kind, value string) ([]reading, error) {
	text := strings.TrimSpace(value)
	if text == "" {
		return nil, refuse(http.StatusBadRequest, "the value is empty, and a request without its key has no session")
	}
	client, isClient := readClient(text)
	address, sure, isURL := readURL(text)
	cookies, isCookies := readCookies(text)
	digest, digestErr := readDigest(text)
	switch kind {
	case KindAny, KindKey:
	case KindClient:
		return only(client, isClient, fmt.Sprintf("%.60q is not an IP address", text))
	case KindURL:
		address.guess = false
		return only(address, isURL, "the value is not a URL such as https://example.com/rooms/7")
	case KindCookie:
		return []reading{cookies}, nil
	case KindDigest:
		return only(digest, digestErr == nil, fmt.Sprint(digestErr))
	default:
		return nil, refuse(http.StatusBadRequest, fmt.Sprintf("the kind %.20q is not key, client, cookie, url or digest", kind))
	}

	key := reading{kind: KindKey, Question: lookup.Question{Value: value}}
	switch {
	case isClient && kind == KindKey:
		client.fallback = true
		return []reading{key, client}, nil
	case isClient:
		return []reading{client, key}, nil
	case isURL:
		key.fallback, address.guess = true, !sure
		return []reading{address, key}, nil
	case kind == KindAny && strings.HasPrefix(strings.ToLower(text), "cookie: "):
		return []reading{cookies}, nil
	case isCookies:
		key.fallback = true
		return []reading{cookies, key}, nil
	case digestErr == nil && kind == KindAny:
		digest.fallback = true
		return []reading{key, digest}, nil
	}
	return []reading{key}, nil
}

func only(r reading, ok bool, otherwise string) ([]reading, error) {
	if !ok {
		return nil, refuse(http.StatusBadRequest, otherwise)
	}
	return []reading{r}, nil
}

// readClient takes an address as logs write it, with or without a port.
func readClient(text string) (reading, bool) {
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if withPort, portErr := netip.ParseAddrPort(text); portErr == nil {
		addr, err = withPort.Addr(), nil
	}
	return reading{kind: KindClient, Question: lookup.Question{Client: addr.Unmap().WithZone("")}}, err == nil
}

func readDigest(text string) (reading, error) {
	key, err := affinity.ParseKey(text)
	if err == nil && key == (affinity.Key{}) {
		err = fmt.Errorf("%s is the digest of no session", text)
	}
	return reading{kind: KindDigest, Question: lookup.Question{Digest: key}}, err
}

// readURL is sure of a URL with a scheme. Without one, a path or a host and a path may also be a key.
func readURL(text string) (r reading, sure, ok bool) {
	text, _, _ = strings.Cut(text, "#") // which no client sends
	scheme, _, _ := strings.Cut(text, "://")
	sure = len(scheme) < len(text) && slices.Contains([]string{"http", "https", "ws", "wss"}, strings.ToLower(scheme))
	if end := strings.IndexAny(text, "/?"); !sure {
		host := text[:max(end, 0)]
		if end < 0 || strings.ContainsAny(host, "=;@") || !strings.ContainsAny(host, ".:") && host != "localhost" && text[0] != '/' {
			return r, false, false
		}
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" && (sure || u.Path == "") {
		return r, false, false
	}
	u.User, u.RawQuery = nil, strings.ReplaceAll(u.RawQuery, " ", "%20")
	return reading{kind: KindURL, Question: lookup.Question{URL: u}}, sure, true
}

// readCookies takes a Cookie or Set-Cookie header, with or without its name, or the value of
// one cookie. It reports whether the text looks like any but an application's bare value.
func readCookies(text string) (r reading, ok bool) {
	if name, rest, _ := strings.Cut(text, ":"); strings.EqualFold(name, "Cookie") || strings.EqualFold(name, "Set-Cookie") {
		if rest = strings.TrimSpace(rest); rest != "" {
			text, ok = rest, true
		}
	}
	// A terminal or a ticket may have broken the line.
	text = strings.NewReplacer("\r", "", "\n", "").Replace(text)
	name, value, _ := strings.Cut(text, "=")
	isPair := name != "" && !strings.ContainsFunc(name, unicode.IsSpace) && (strings.Trim(value, "=") != "")
	return reading{kind: KindCookie, Question: lookup.Question{Cookie: text}}, ok || isPair || len(ownCookies(text)) > 0
}

// maxOwnCookies bounds the values that one query has opened for each Service.
const maxOwnCookies = 64

// ownCookies returns the values in the text that have the form of Limpet's.
func ownCookies(text string) (values []string) {
	for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return strings.ContainsRune(`=;:." `, c) }) {
		if cookie.IsValue(word) && len(values) < maxOwnCookies && !slices.Contains(values, word) {
			values = append(values, word)
		}
	}
	return values
}
