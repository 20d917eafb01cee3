package affinity

import (
	"errors"
	"time"
)

// Mode says how a request's key finds its pod.
type Mode uint8

const (
	// Pinned keys get their placement on first sight, and a pin.
	Pinned Mode = iota
	// Keyless requests take the pods in turn.
	Keyless
	// Learned keys follow a pin that [Pool.Learn] made, and never make one.
	Learned
	// Carried sessions bring a [Ticket] that names their pod, so need no store.
	Carried
	// Opening requests have no key, but their response may hand one out. They are
	// [Keyless], unless the pool is [Pool.Limited]: each then counts as a session,
	// under a [RandomKey], until [Pool.LearnFrom] or [Pool.Finish].
	Opening
	// Direct is for the [Pool.Hold] of a connection to a pod that the client chose.
	// It counts as a session while it is open.
	Direct
)

// DefaultLinger is a [Request.Linger] that leaves clients time to connect again.
const DefaultLinger = 10 * time.Second

// OnFailure says what happens when a session's pod cannot serve.
type OnFailure uint8

const (
	// MoveOnFailure moves the session once. It does not move back. With
	// [Options.Accepts], it first waits for a pod that has only just stopped being ready.
	MoveOnFailure OnFailure = iota
	// WaitOnFailure holds the request for the same pod up to [Request.Wait], then
	// moves. It does not wait for a pod that cannot return; see [Options.Returns].
	WaitOnFailure
	// FailOnFailure returns [ErrUnavailable] while the pod is listed, and
	// [ErrLost] once when it has gone.
	FailOnFailure
)

// A Request asks for a pod.
type Request struct {
	Key  Key
	Mode Mode
	// Ticket is what a session in mode [Carried] was last given; zero for a new one.
	Ticket Ticket
	// Timeout is how long the session lives after this use; zero is [DefaultTimeout].
	Timeout time.Duration
	// Linger, if set, takes the place of Timeout once the session has had a [Hold],
	// so that it ends shortly after its last connection at any replica.
	Linger time.Duration
	// Handshake says that the key is an id from a protocol's handshake. A client can give any
	// value as such an id, so [Pool.End] and Linger then spare a pin that has another use.
	Handshake bool
	OnFailure OnFailure
	// CloseFirst makes the request of a session that has moved wait, for a short
	// time at most, until its old connections are released at every replica.
	CloseFirst bool
	Wait       time.Duration
	// Failed lists members that the caller has found unable to serve this
	// request. A session on one of them is treated as OnFailure says.
	Failed []*Member
}

func (r *Request) hasSession() bool {
	return r.Mode == Pinned || r.Mode == Learned || r.Mode == Carried
}

// mayEnd reports whether the request may end the entry's session.
func (r *Request) mayEnd(e entry) bool { return !r.Handshake || e.flags&handshake != 0 }

// sessionKey returns the key under which the request's session is kept.
func (r *Request) sessionKey() Key {
	if r.Mode == Carried {
		return r.Key.ofTicket()
	}
	return r.Key
}

// A Ticket is a pin that the client keeps. The caller must authenticate it.
type Ticket struct {
	Pod PodID
	// Placed, in Unix microseconds, orders the tickets of one session.
	Placed int64
	// Version is that of the view in which the session was placed.
	Version uint64
}

// A Choice is the answer to a [Request].
type Choice struct {
	Member *Member
	Reason Reason
	// Ticket is set in mode [Carried]. If its pod is not that of the request's
	// ticket, the client must be given it.
	Ticket Ticket

	// State, Epoch and From are set for a session after [Pool.SetEpochs].
	State SessionState
	// Epoch is the same at every replica. For one key it only rises, and does so
	// whenever the session's pod changes or may have restarted.
	Epoch int64
	// From is the pod that the session left, for at least a minute after the move.
	From string
}

// Reason says why a pod was chosen.
type Reason string

// The reasons for a choice.
const (
	ReasonBalanced Reason = "balanced" // the request had no key
	ReasonPlaced   Reason = "placed"   // a new session
	ReasonPinned   Reason = "pinned"   // the key's pin
	ReasonTicket   Reason = "ticket"   // the session's ticket
	ReasonMoved    Reason = "moved"    // the session's pod could not serve
	ReasonUnpinned Reason = "unpinned" // placement alone: a full table, or a key never learned
)

// A Move is a session's change of pod.
type Move struct {
	Pool string
	Key  Key
	// From is empty if this process never knew the pod's name. To is empty if
	// the session was ended instead.
	From, To string
	// FromID is known even where From is not. It is zero only for some of [CauseConflict].
	FromID PodID
	Cause  Cause
}

// Cause says why a session moved.
type Cause string

// The causes of a move.
const (
	CauseGone        Cause = "gone"        // the pod left the pool
	CauseNotReady    Cause = "not-ready"   // the pod is listed, but serves nothing
	CauseUnreachable Cause = "unreachable" // the pod is in Request.Failed
	CauseOperator    Cause = "operator"    // Pool.MovePin
	CauseReplay      Cause = "replay"      // Pool.Replay
	CauseClaim       Cause = "claim"       // Pool.Give
	CauseConflict    Cause = "conflict"    // two replicas had placed the key, and one gave way
)

// The errors of a pick.
var (
	ErrNoPod       = errors.New("no pod can take the session")
	ErrFull        = errors.New("every pod has its maximum of sessions")
	ErrUnavailable = errors.New("the session's pod cannot serve")
	ErrLost        = errors.New("the session's pod has gone")
	ErrBehind      = errors.New("the session's pod is not yet known to this replica")
	ErrBusy        = errors.New("too many requests are waiting for a pod")
	ErrWouldBlock  = errors.New("the pick has to wait")
)
