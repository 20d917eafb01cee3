package snapshot

import (
	"net/netip"
	"time"
)

// A Limit bounds what one client address may ask of all the rules of one owner, at one replica.
type Limit struct {
	// Rates must both allow a request.
	Rates [2]Rate
	// Open, if positive, bounds the client's requests that are under way, WebSockets among them.
	Open int
	// Exempt are the clients that have no limit.
	Exempt []netip.Prefix
	// RateStatus and OpenStatus are the answers past each.
	RateStatus, OpenStatus int
}

// A Rate allows a request for each Interval, and Burst more ahead of their time. The zero value allows all.
type Rate struct {
	Interval time.Duration
	Burst    int64
}
