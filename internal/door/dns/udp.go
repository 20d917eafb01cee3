package dns

import "limpet.dev/limpet/internal/netio/datagram"

const (
	batchSize = 64
	// More readers than this only queue for the socket.
	maxReaders = 8
)

func (d *Door) serveUDP(s *datagram.Socket) {
	reader, writer := datagram.NewReader(batchSize, maxQuery), new(datagram.Writer)
	buffers := make([][maxUDP]byte, batchSize)
	replies := make([]datagram.Packet, 0, batchSize)
	x := new(exchange)
	for {
		queries, err := reader.Read(s)
		if err != nil {
			return
		}
		replies = replies[:0]
		for i, q := range queries {
			switch {
			case !d.begin(x, q.Data, q.Peer.Addr(), false):
			case x.rest == nil:
				replies = append(replies, datagram.Packet{Path: q.Path, Data: d.pack(x, buffers[i][:])})
			default:
				d.later(x, func(reply []byte) {
					d.metrics.unsent.Add(float64(new(datagram.Writer).Write(s, datagram.Packet{Path: q.Path, Data: reply})))
				})
				x = new(exchange)
			}
		}
		d.metrics.unsent.Add(float64(writer.Write(s, replies...)))
	}
}

// later finishes an exchange that has to wait, away from the loop that read it.
func (d *Door) later(x *exchange, send func(reply []byte)) {
	awaited := d.answers.Enter()
	d.work.Go(func() {
		if awaited {
			defer d.answers.Leave()
		}
		x.finish()
		send(d.pack(x, nil))
	})
}
