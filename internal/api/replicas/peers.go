package replicas

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"limpet.dev/limpet/affinity"
)

// AdminPort is the name of the admin port in the Service of Limpet's replicas.
const AdminPort = "admin"

// connections bounds those of one [Client] to one replica.
const connections = 16

// A Peer is one replica.
type Peer struct {
	Name string
	Addr netip.AddrPort // of its admin port
	// Ready is false for one that starts or stops.
	Ready bool

	member *affinity.Member // set by In
}

// In returns the replicas in a pool, which may be nil. They include this one, which answers as any other.
func In(pool *affinity.Pool) (peers []Peer) {
	if pool == nil {
		return nil
	}
	for _, m := range pool.Members() {
		pod := m.Pod()
		if addr, ok := pod.Addr(AdminPort); ok {
			peers = append(peers, Peer{m.Name(), addr, pod.State == affinity.Ready || pod.Cordoned, m})
		}
	}
	return peers
}

// An Answer is what one replica said, or why it did not.
type Answer[T any] struct {
	Peer
	Value T
	Err   error
}

// AskAll asks the peers in parallel, and returns their answers in the same order.
func AskAll[T any](peers []Peer, ask func(Peer) (T, error)) []Answer[T] {
	answers := make([]Answer[T], len(peers))
	var calls sync.WaitGroup
	for i, peer := range peers {
		calls.Go(func() {
			value, err := ask(peer)
			answers[i] = Answer[T]{peer, value, err}
		})
	}
	calls.Wait()
	return answers
}

// A Client calls the admin ports of replicas.
type Client struct{ transport http.Transport }

// NewClient returns a client without connections.
func NewClient() *Client {
	return &Client{http.Transport{IdleConnTimeout: time.Minute, MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections}}
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// A statusError is an answer other than 200.
type statusError int

func (s statusError) Error() string {
	return fmt.Sprint("it answers ", int(s), " ", http.StatusText(int(s)))
}

// Call sends one request, and hands the body of a 200 to read.
func (c *Client) Call(ctx context.Context, peer Peer, method, path string, body io.Reader, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+peer.Addr.String(), body)
	if err != nil {
		return err
	}
	request.URL.Path = path
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return statusError(response.StatusCode)
	}
	return read(response.Body)
}
