// Package lookup is what the control API asks the doors about a session, and what they answer.
package lookup

import (
	"context"
	"net/netip"
	"net/url"

	"limpet.dev/limpet/affinity"
)

// A Door says what it would do with a request, by the code that serves one, and changes nothing.
type Door interface {
	// LookUp gives an answer for each route to the question's pools, or for the route of its URL.
	LookUp(ctx context.Context, q Question) []Answer
}

// A Question is all that is known of a request. It has one of the fields before Pools.
type Question struct {
	// Value is a key as somebody has copied it, perhaps with its escapes or with white space around it.
	Value  string
	Client netip.Addr
	// Cookie is a Cookie header, or the value of one cookie.
	Cookie string
	// URL may lack its scheme, or its host too.
	URL    *url.URL
	Digest affinity.Key

	// Pools reports whether a pool is of interest.
	Pools func(name string) bool
}

// An Answer is what one route would do with the request.
type Answer struct {
	Door, Route, Pool string
	// Sources are all the route's key sources, and Source is the one that gave Key. Both
	// Source and Key are empty if the question gives the route no key.
	Sources, Source string
	Key             affinity.Key
	Mode            affinity.Mode
	// Decoded says that the key is not the question's value as it stands, and
	// Doubtful that no request is likely to have this key unless it has a session.
	Decoded, Doubtful bool
	// Subset is how many keys the route spreads the value over, if several.
	Subset int
	// HostNamed says that a route names the host of the question's URL, rather than taking every host.
	HostNamed bool
	// Guarded says that the route has a guard, which was not tried.
	Guarded bool
	// Ticket is the pod that the request's cookie names.
	Ticket affinity.PodID

	affinity.Outlook
	// Refusing are the pods on the request's way that took no connection.
	Refusing []*affinity.Member
	// Refusal is set if no pod would get the request.
	Refusal *Refusal

	// Dial, if set, returns the answer once the pod has been tried. It opens connections, so call it only for what is shown.
	Dial func(context.Context) Answer
}

// A Refusal is a door's own answer. Only the HTTP door gives a Status and a Code.
type Refusal struct {
	Status     int
	Code, Text string
}

// RefusalOf returns the refusal that only says what the error does, or nil.
func RefusalOf(err error) *Refusal {
	if err == nil {
		return nil
	}
	return &Refusal{Text: err.Error()}
}
