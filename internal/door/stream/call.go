package stream

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/clientaddr"
	"limpet.dev/limpet/internal/netio/eventloop"
)

const headerTimeout = 5 * time.Second

// A call is one TCP connection, from its admission to its end. It reads any PROXY
// header, finds its key, picks a pod, dials it and relays, all on its worker's loop.
type call struct {
	*route
	door        *Door
	worker      *worker
	client, pod *eventloop.Socket
	peer, local netip.AddrPort
	port        uint16 // at which the door was reached
	named       bool   // by a PROXY header
	ended       bool
	// serverName is set for a passthrough.
	serverName string

	// step is taken when a socket has news, and when the timer fires. It is nil while a goroutine works.
	step     func(*call)
	wake     func()
	timer    eventloop.Timer
	deadline time.Duration

	// While dialing, the request and the choice belong to a goroutine.
	dialing bool
	request affinity.Request
	choice  affinity.Choice
	binding
	record
}

// admit returns nil if the connection is to be refused.
func (d *Door) admit(r *route, peer netip.AddrPort, port uint16) *call {
	if !d.calls.Enter() {
		return nil
	}
	if !r.admits() {
		d.calls.Leave()
		return nil
	}
	return &call{route: r, door: d, worker: d.nextWorker(), peer: peer, port: port}
}

// run takes a step, in which a panic costs this call alone.
func (c *call) run(step func(*call)) {
	defer panics.Stream.Recover(c.abort)
	if step != nil && !c.ended {
		step(c)
	}
}

// post is run for other goroutines.
func (c *call) post(step func(*call)) { c.worker.Post(func() { c.run(step) }) }

// begin is given the client's socket, or why there is none.
func (c *call) begin(client *eventloop.Socket, err error) {
	if c.began = c.worker.Now(); err != nil {
		c.fail(overloaded, err)
		c.abort()
		return
	}
	c.worker.calls[c] = struct{}{}
	c.client, c.wake = client, func() { c.run(c.step) }
	c.timer.Init(c.worker.Loop, c.wake)
	client.Handle(c.wake)
	switch {
	case c.door.ctx.Err() != nil:
		c.abort()
	case c.serverName == "" && c.door.proxies(c.peer.Addr()):
		c.await((*call).readProxyHeader, headerTimeout)
	default:
		c.run((*call).findKey)
	}
}

// await takes a step now, and again whenever there is news or its time is up.
func (c *call) await(step func(*call), timeout time.Duration) {
	c.step, c.deadline = step, c.worker.Now()+timeout
	c.timer.Set(c.deadline)
	c.run(step)
}

// readMore adds to the client's input. If it cannot, it returns [eventloop.ErrAgain] until the deadline.
func (c *call) readMore() error {
	err := c.client.Fill()
	if eventloop.IsAgain(err) && c.worker.Now() >= c.deadline {
		return errLate
	}
	return err
}

var errLate = errors.New("it did not come in time")

func (c *call) readProxyHeader() {
	header, err := clientaddr.ParseProxy(c.client.Input())
	for errors.Is(err, clientaddr.ErrShort) {
		if err = c.readMore(); err == nil {
			header, err = clientaddr.ParseProxy(c.client.Input())
		}
	}
	switch {
	case eventloop.IsAgain(err):
	case err != nil:
		c.fail(badProxyHeader, fmt.Errorf("reading the PROXY header of %s: %w", c.peer.Addr(), err))
		c.abort()
	default:
		if c.client.Discard(len(c.client.Input()) - len(header.Rest)); header.Client.IsValid() {
			c.peer, c.local, c.named = header.Client, header.Local, true
		}
		c.findKey()
	}
}

func (c *call) findKey() {
	switch {
	case c.closed != "":
		c.fail(closedHost, c.refusal())
		c.abort()
	case c.hosts != nil:
		c.awaitHello()
	case c.Pod != nil:
		c.dialAside(c.dialNamedPod)
	case c.serverName == "" && readsMQTT(&c.Policy):
		c.await((*call).readConnect, connectTimeout)
	default:
		c.pickFor(nil)
	}
}

// pickFor goes by the client's address, unless it has an MQTT client id.
func (c *call) pickFor(id []byte) {
	if c.backends != nil && !c.turnTo(c.choose(c.peer.Addr(), id)) {
		return
	}
	if len(id) == 0 {
		c.door.checkClient(c.route, c.peer.Addr(), c.named)
	}
	c.pick(c.requestFor(c.peer.Addr(), id))
}

// start follows the connection to the pod.
func (c *call) start() {
	c.step = (*call).relay
	c.timer.Stop()
	c.bind(c.pool, c.request, c.choice.Member, c.DrainTimeout, func() { c.post((*call).abort) })
	if c.proxyVersion != 0 {
		if !c.local.IsValid() {
			c.local = c.client.LocalAddr()
		}
		c.pod.Write(proxyHeader(c.proxyVersion, affinity.TCP, c.peer, c.local))
	}
	c.planStop()
	c.relay()
}

// relay passes on bytes, half-closes and resets. A reset follows what came before it.
func (c *call) relay() {
	wasReset := isReset(c.client) || isReset(c.pod)
	up, down := pass(c.pod, c.client, c.received, &c.fromClient), pass(c.client, c.pod, c.sent, &c.toClient)
	switch {
	case wasReset || up == broken || down == broken:
		_, _ = c.client.Flush(), c.pod.Flush()
		c.abort()
	case up == over && down == over && c.client.Flush() && c.pod.Flush():
		c.end((*eventloop.Socket).Abort)
	default:
		if up == over {
			c.pod.CloseWrite()
		}
		if down == over {
			c.client.CloseWrite()
		}
	}
}

// isReset leaves out a peer that had finished sending: what it sent is whole, and is still passed on.
func isReset(s *eventloop.Socket) bool {
	return s.Err() != nil && !errors.Is(s.Err(), syscall.EPIPE)
}

// A progress is how one direction of a call stands.
type progress uint8

const (
	flowing progress = iota
	over
	broken
)

func pass(to, from *eventloop.Socket, bytes prometheus.Counter, total *int64) progress {
	n, err := to.Relay(from)
	if n > 0 {
		bytes.Add(float64(n))
		*total += int64(n)
	}
	switch {
	case !eventloop.IsAgain(err) && !errors.Is(err, io.EOF):
		return broken
	case isReset(to): // which has asked for another step
	case !eventloop.IsAgain(err) || to.Err() != nil:
		return over
	}
	return flowing
}

// turnAway ends a call that has no pod: with an answer, or else with a reset.
func (c *call) turnAway(answer []byte) {
	if answer == nil {
		c.abort()
		return
	}
	c.client.Write(answer)
	c.client.Flush()
	c.end((*eventloop.Socket).Abort)
}

// abort ends the call so that neither peer can take that for the end of the data.
func (c *call) abort() { c.end((*eventloop.Socket).Reset) }

// end may be called again after a panic.
func (c *call) end(closeSocket func(*eventloop.Socket)) {
	if c.ended {
		return
	}
	c.ended = true
	defer c.door.calls.Leave()
	defer c.leave()
	delete(c.worker.calls, c)
	c.timer.Stop()
	for _, s := range [...]*eventloop.Socket{c.client, c.pod} {
		if s != nil {
			closeSocket(s)
		}
	}
	c.release()
	if c.worker.accessLog != nil {
		c.log()
	}
}
