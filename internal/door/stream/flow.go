package stream

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/limits/panics"
	"limpet.dev/limpet/internal/netio/datagram"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/upstream/connect"
)

// What a flow keeps while it waits for its pod to be known.
const (
	maxQueued      = 32
	maxQueuedBytes = 8 << 10
)

// A flow is the datagrams between one client socket and one pod.
type flow struct {
	*route
	table   *flowTable
	path    datagram.Path
	client  netip.AddrPort
	request affinity.Request
	// inbound is the PROXY header that opened the flow; outbound is that for the pod.
	inbound, outbound []byte

	// While the pick waits:
	stopPick    context.CancelFunc
	queue       [][]byte
	queuedBytes int

	// After it:
	member *affinity.Member
	reason affinity.Reason
	pod    *affinity.Pod
	addr   netip.AddrPort
	link   eventloop.UDPClient
	expiry eventloop.Timer
	binding
	record

	lastUsed  time.Duration
	stopAt    time.Duration // its moment of the stop window
	datagrams int
	brief     *list.Element
	awaited   bool // by a shutdown
	ended     bool
}

func (f *flow) begin() {
	defer panics.Stream.Recover(f.end)
	choice, err := f.pool.TryPick(f.request)
	if err == nil && hasPort(choice.Member, f.Port) || err != nil && !errors.Is(err, affinity.ErrWouldBlock) {
		f.picked(choice, err)
		return
	}
	ctx, cancel := context.WithCancel(f.table.door.ctx)
	f.stopPick = cancel
	f.table.door.work.Go(func() {
		defer cancel()
		defer panics.Stream.Recover(func() { f.table.worker.Post(f.end) })
		c, err := f.awaitPick(ctx, choice)
		f.table.worker.Post(func() { f.picked(c, err) })
	})
}

func hasPort(m *affinity.Member, port string) bool {
	_, ok := m.Pod().Addr(port)
	return ok
}

// awaitPick goes on from c, if there is one. It runs beside the loop, so it
// reads only what never changes.
func (f *flow) awaitPick(ctx context.Context, c affinity.Choice) (_ affinity.Choice, err error) {
	if c.Member == nil {
		c, err = f.pool.Pick(ctx, f.request)
	}
	retry := connect.Retry{Pool: f.pool, Port: f.Port, Request: f.request}
	for err == nil && !hasPort(c.Member, f.Port) {
		c, err = retry.Next(ctx, c, fmt.Errorf("%s, port %q: %w", c.Member.Name(), f.Port, connect.ErrNoPort))
	}
	return c, err
}

func (f *flow) picked(c affinity.Choice, err error) {
	if f.ended {
		return
	}
	defer panics.Stream.Recover(f.end)
	if err != nil {
		if why, counts := reasonOf(err); counts {
			f.fail(why, err)
		}
		f.end()
		return
	}
	f.member, f.reason, f.pod = c.Member, c.Reason, c.Member.Pod()
	f.addr, _ = f.pod.Addr(f.Port)
	if f.link, err = f.table.worker.DialUDP(f.addr, f); err != nil {
		f.fail(unreachable, err)
		f.end()
		return
	}
	t := f.table
	// A flow has nothing to finish, and its pod's address may soon be a stranger's.
	f.bind(f.pool, f.request, f.member, 0, func() { t.worker.Post(f.end) })
	f.expiry.Init(t.worker.Loop, f.end)
	f.lastUsed = t.now()
	f.setExpiry()
	for _, data := range f.queue {
		if !f.ended {
			f.send(data)
		}
	}
	f.queue = nil
}

// current reports whether the flow's pod still takes its datagrams. Unlike a
// connection, a flow would never find that out by itself.
func (f *flow) current() bool {
	if f.member == nil || f.member.Pod() == f.pod && f.pod.State != affinity.NotReady {
		return true
	}
	f.pod = f.member.Pod()
	addr, _ := f.pod.Addr(f.Port)
	// Through a failed probe, a session's flow goes on as a connection would.
	waitsForPod := f.request.Mode != affinity.Keyless && f.request.OnFailure == affinity.MoveOnFailure
	return addr == f.addr && (f.pod.State != affinity.NotReady || waitsForPod && f.pool.Awaits(f.member.ID()))
}

func (f *flow) send(data []byte) {
	if f.link == nil {
		if len(f.queue) == maxQueued || f.queuedBytes+len(data) > maxQueuedBytes {
			f.errors[dropped].Inc()
			return
		}
		f.queue, f.queuedBytes = append(f.queue, bytes.Clone(data)), f.queuedBytes+len(data)
		return
	}
	if t := f.table; f.outbound != nil {
		t.scratch = append(append(t.scratch[:0], f.outbound...), data...)
		data = t.scratch
	}
	err := f.link.Send(data)
	if errors.Is(err, syscall.ECONNREFUSED) { // of an earlier datagram; this one was not sent
		if f.Refused(); !f.ended {
			err = f.link.Send(data)
		}
	}
	if err != nil {
		f.errors[dropped].Inc()
	}
}

// Received sends the pod's datagrams back along the flow's path.
func (f *flow) Received(packets []datagram.Packet) {
	defer panics.Stream.Recover(f.end)
	size := 0
	for i := range packets {
		packets[i].Path = f.path
		size += len(packets[i].Data)
	}
	lost := f.table.socket.Send(packets)
	f.used(f.table.now(), len(packets))
	f.sent.Add(float64(size))
	f.toClient += int64(size)
	if lost > 0 {
		f.errors[dropped].Add(float64(lost))
	}
}

// Refused moves no session: in a range for media, a closed port is usual.
func (f *flow) Refused() {
	f.errors[unreachable].Inc()
	if f.request.Mode == affinity.Keyless || f.pod.State == affinity.NotReady {
		f.end()
	}
}

func (f *flow) used(now time.Duration, datagrams int) {
	const questionAndAnswer = 2
	f.lastUsed = now
	if f.setExpiry(); f.brief == nil {
		return
	}
	if f.datagrams += datagrams; f.datagrams > questionAndAnswer {
		f.table.brief.Remove(f.brief)
		f.brief, f.awaited = nil, f.table.door.flows.Enter()
	}
}

func (f *flow) setExpiry() {
	if f.link == nil {
		return
	}
	due := f.lastUsed + f.table.door.opts.FlowTimeout
	if w := f.table.worker; w.stopWindow != nil {
		if f.stopAt == 0 {
			f.stopAt = w.pickStop()
		}
		due = min(due, f.stopAt)
	}
	f.expiry.Set(due)
}

func (f *flow) end() {
	if f.ended {
		return
	}
	if f.ended = true; f.awaited {
		defer f.table.door.flows.Leave()
	}
	delete(f.table.flows, f.path)
	if f.brief != nil {
		f.table.brief.Remove(f.brief)
	}
	if f.stopPick != nil {
		f.stopPick()
	}
	if f.link != nil {
		f.link.Close()
	}
	f.expiry.Stop()
	f.release()
	f.leave()
	if f.table.worker.accessLog != nil {
		f.log()
	}
}
