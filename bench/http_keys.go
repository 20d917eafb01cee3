//go:build linux

package main

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// An httpKey is a place for the session's key, with each proxy's setting for it.
type httpKey struct {
	limpet, haproxy string
	session         func(key string) httpSession
}

var (
	byCookie = httpKey{limpet: "cookie"}
	byHeader = httpKey{"header:X-Key", "req.hdr(x-key)", func(key string) httpSession {
		return httpSession{field: "X-Key: " + key}
	}}
	// The token has an identity provider's usual claims, and a signature of RS256's size that neither proxy checks.
	byJWT = httpKey{"jwt:tenant", "http_auth_bearer,jwt_payload_query('$.tenant')", func(key string) httpSession {
		part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
		claims := fmt.Sprintf(`{"iss":"https://login.example.com/","sub":"user-4711","aud":["api"],"iat":1767225600,"exp":1767229200,"scope":"read write","tenant":%q}`, key)
		return httpSession{field: "Authorization: Bearer " + part(`{"alg":"RS256","typ":"JWT"}`) + "." + part(claims) + "." + part(strings.Repeat("s", 256))}
	}}
	// The body is a chat of about 1 KiB, with its key last.
	byJSON = httpKey{"json:metadata.conversation_id", "req.body,json_query('$.metadata.conversation_id')", func(key string) httpSession {
		turn := `{"role":"user","content":"Where does a limpet go when the tide is out, and how does it find its way home?"},` +
			`{"role":"assistant","content":"It returns to its \"home scar\" on the rock.\nIt follows its own trail back."},`
		return httpSession{
			field: "Content-Type: application/json",
			body:  fmt.Sprintf(`{"model":"chat","messages":[%s{"role":"user","content":"Why?"}],"metadata":{"conversation_id":%q}}`, strings.Repeat(turn, 4), key),
		}
	}}
)
