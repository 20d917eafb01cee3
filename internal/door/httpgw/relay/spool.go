package relay

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	"limpet.dev/limpet/internal/door/httpgw/http1"
	"limpet.dev/limpet/internal/door/httpgw/message"
	"limpet.dev/limpet/internal/door/httpgw/rules"
	"limpet.dev/limpet/internal/netio/eventloop"
)

// A spool holds so much in memory, and moves so much to or from its file at once.
const (
	spoolPiece        = 64 << 10
	pressedSpoolPiece = 4 << 10
)

var blankPiece [spoolPiece]byte

// A spool buffers a request's body to learn its length or its key. It is the end that the body
// goes to from the client, and then the one that it comes from for the pod: first what it has
// kept, then the rest from the client.
//
// Its memory counts towards the loop's buffers. Its file is used only in blocking
// steps of the exchange, during which the loop leaves the spool alone.
type spool struct {
	loop      *eventloop.Loop
	rules     *rules.Exchange
	client    end
	disk      *Disk
	namespace string

	mem   eventloop.Buffer
	given int // of mem, by the last read
	file  *os.File
	// stored is the bytes that have been reserved for the file, and loaded those read back.
	stored, loaded int64
	// enough says that the rules want no more, and filled that they have gone on.
	enough, filled bool
}

func (s *spool) piece() int {
	if s.loop.Pressed() {
		return pressedSpoolPiece
	}
	return spoolPiece
}

func (s *spool) full() bool { return s.enough || s.mem.Len() >= s.piece() }

func (s *spool) write(data []byte) {
	s.mem.Add(s.loop, data)
	s.enough = s.rules.ReadBody(data)
}

func (s *spool) finish(message.Header) {}

func (s *spool) read() ([]byte, error) {
	s.mem.Drop(s.loop, s.given)
	switch s.given = s.mem.Len(); {
	case s.given > 0:
		return s.mem.Bytes(), nil
	case s.drained():
		return s.client.read()
	}
	return nil, eventloop.ErrAgain
}

// ReadAt is for a blocking step between the filling and the first read.
func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	if s.file != nil {
		return s.file.ReadAt(p, offset)
	}
	return bytes.NewReader(s.mem.Bytes()).ReadAt(p, offset)
}

func (s *spool) drained() bool { return s.loaded == s.stored && s.mem.Len() == s.given }

func (s *spool) ended() bool { return s.drained() && s.client.ended() }

func (s *spool) trailer() message.Header { return s.client.trailer() }

func (s *spool) sentAt() time.Duration { return 0 }

func (s *spool) wire() *framer {
	if s.filled && s.drained() {
		return s.client.wire()
	}
	return nil
}

func (s *spool) close() {
	s.mem.Free(s.loop)
	if s.stored > 0 {
		go s.disk.discard(s.file, s.namespace, s.stored)
	}
	*s = spool{}
}

// buffer takes as much of a body as the rules want before a pod is picked.
func (x *exchange) buffer() {
	x.spool, x.kept = &x.kept, spool{loop: x.w.loop, rules: &x.rules, client: x.client, disk: x.w.limits.Disk, namespace: x.rules.Namespace()}
	x.up.moved = x.w.loop.Now()
	x.askForBody()
	x.advance()
}

// askForBody answers Expect: 100-continue in the pod's place.
func (x *exchange) askForBody() {
	if x.req.Continue {
		x.req.Continue = false
		x.client.respond(&http1.Response{Status: http.StatusContinue})
	}
}

func (x *exchange) buffering() bool { return x.spool != nil && !x.spool.filled }

// fillSpool takes what the client has sent. Like upload, it reports false if it has
// taken the exchange elsewhere.
func (x *exchange) fillSpool() bool {
	s, now := x.spool, x.w.loop.Now()
	err := x.up.move(x.client, s, x.rules.MaxBody, now)
	switch over := x.up.done || s.enough; {
	case err != nil:
		x.fail(clientFault(err))
	case x.up.blocked && !over, over && s.stored > 0 && s.mem.Len() > 0:
		x.store()
	case over:
		if s.filled = true; x.up.done && x.rules.BuffersBodies() { // no trailer can follow it then
			x.req.ContentLength, x.req.StatesLength = x.up.bytes, true
		}
		x.up = flow{moved: now, done: x.req.ContentLength == 0}
		if x.stalled {
			x.stalled = false
			x.client.stall(false, 0)
		}
		x.follow(x.rules.Buffered(s))
	default:
		return true
	}
	return false
}

// store moves the spool's memory to its file.
func (x *exchange) store() {
	s := x.spool
	data := s.mem.Bytes()
	if err := s.disk.reserve(s.namespace, s.stored, int64(len(data))); err != nil {
		x.failSpool(err)
		return
	}
	s.stored += int64(len(data))
	x.useDisk(func() (err error) {
		if s.file == nil {
			if s.file, err = s.disk.create(); err != nil {
				return err
			}
		}
		_, err = s.file.Write(data)
		return err
	}, func() { s.mem.Free(s.loop) })
}

// refillSpool reads the next piece of the file if the pod waits for it, and reports whether it does.
func (x *exchange) refillSpool() bool {
	s := x.spool
	if s.loaded == s.stored || x.up.blocked || x.pod.stoppedReading() {
		return false
	}
	s.mem.Add(s.loop, blankPiece[:min(int64(s.piece()), s.stored-s.loaded)])
	data := s.mem.Bytes()
	x.useDisk(func() error {
		_, err := s.file.ReadAt(data, s.loaded)
		return err
	}, func() { s.loaded += int64(len(data)) })
	return true
}

// useDisk runs work off the loop and, if that succeeds, then on it.
func (x *exchange) useDisk(work func() error, then func()) {
	var err error
	disk := x.spool.disk
	x.offload(func(ctx context.Context) { err = disk.use(ctx, work) }, func() {
		switch {
		case x.failPending():
		case err != nil:
			x.failSpool(err)
		default:
			then()
			x.up.moved = x.w.loop.Now()
			x.advance()
		}
	})
}

func (x *exchange) failSpool(err error) {
	switch {
	case errors.Is(err, errExceedsDisk):
		x.fail(failure{http.StatusRequestEntityTooLarge, err})
	case x.status != 0:
		x.fail(failure{http.StatusServiceUnavailable, err})
	default:
		x.req.Close = true
		x.rules.NoBufferRoom(err)
		x.reply(err)
	}
}
