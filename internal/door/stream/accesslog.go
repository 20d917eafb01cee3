package stream

import (
	"net/netip"
	"time"

	"limpet.dev/limpet/affinity"
)

// A record is what a connection or a flow keeps for its line in the access log.
type record struct {
	began                time.Duration // by the worker's clock
	fromClient, toClient int64
	failure              error
	why                  reason
}

// An entry is the rest of that line.
type entry struct {
	protocol   affinity.Protocol
	client     netip.AddrPort
	port       uint16
	serverName string
	pool       string
	choice     affinity.Choice
	key        affinity.Key
}

func (w *worker) log(r *record, e entry) {
	took := w.Now() - r.began
	line := w.line[:0]
	line.Begin(time.Now().Add(-took))
	line.Text("client", e.client.Addr().Unmap().String())
	line.Number("client_port", int64(e.client.Port()))
	line.Text("proto", e.protocol.String())
	if e.port != 0 {
		line.Number("port", int64(e.port))
	}
	line.Text("host", e.serverName)
	line.Choice(e.pool, e.choice, e.key)
	var detail string
	if r.failure != nil {
		line.Text("error", reasonNames[r.why])
		detail = r.failure.Error()
	}
	line.End(detail, took, r.fromClient, r.toClient)
	_, _ = w.accessLog.Write(line)
	w.line = line
}

func (c *call) log() {
	e := entry{protocol: affinity.TCP, client: c.peer, port: c.port, serverName: c.serverName, pool: c.Pool}
	if !c.dialing {
		e.choice, e.key = c.choice, c.request.Key
	}
	c.worker.log(&c.record, e)
}

func (f *flow) log() {
	f.table.worker.log(&f.record, entry{
		protocol: affinity.UDP, client: f.client, port: f.table.bound.Port(), pool: f.Pool,
		choice: affinity.Choice{Member: f.member, Reason: f.reason}, key: f.request.Key,
	})
}

// fail counts why the call is not carried, and keeps that for its line.
func (c *call) fail(why reason, err error) {
	c.why, c.failure = why, err
	c.meter.fail(why, err)
}

func (f *flow) fail(why reason, err error) {
	f.why, f.failure = why, err
	f.meter.fail(why, err)
}
