package snapshot

import "time"

// MaxRetries bounds [Retry.Attempts].
const MaxRetries = 10

// A Retry sends a request again that has reached a pod. A session's request goes to the
// same pod; any other goes to one that it has not tried, if there is one.
type Retry struct {
	// Attempts is how many may follow the first.
	Attempts int
	// Backoff is the least pause before each.
	Backoff time.Duration
	// Within, if set, is the age of a request from which it is not retried.
	Within time.Duration
	// Codes are the statuses that are retried.
	Codes []int
	// Errors retries a connection that ends without a valid response, and Timeouts
	// a pod that gives none within [Timeouts.Read], [Timeouts.Send] or [Timeouts.Attempt].
	Errors, Timeouts bool
	// A method that is not idempotent is retried only for the causes that these allow.
	AnyMethodOnCodes, AnyMethodOnFailure bool
}
