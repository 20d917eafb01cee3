package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// maxReplay bounds what is kept of a client's bytes until a pod has answered.
	maxReplay = 1 << 20
	// lingerTime is how long a client may keep its side open after the pod has closed its own.
	lingerTime = 30 * time.Second
)

// A buffer holds what one frame of a tunnel carries.
type buffer [64<<10 - 24]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// A relay copies between a client and a pod. A tunnel tells of a refusal only
// after bytes have been sent, so the relay keeps them for the next pod until
// this one answers.
type relay struct {
	client *net.TCPConn

	mu        sync.Mutex
	replay    []byte
	committed bool // the replay is not whole, or not needed
}

// run returns the pod's error, or nil if either side has simply left. It calls
// answered at the pod's first byte, and closes pod.
func (r *relay) run(ctx context.Context, pod Conn, rec *record, answered func()) error {
	defer context.AfterFunc(ctx, func() {
		_ = pod.Close()
		reset(r.client)
	})()
	var clientErr error
	var upload sync.WaitGroup
	upload.Go(func() {
		if clientErr = r.upload(pod, rec); clientErr != nil {
			_ = pod.Close()
		}
	})

	err := r.download(pod, rec, answered)
	if errors.Is(err, io.EOF) {
		_ = r.client.CloseWrite()
		_ = r.client.SetReadDeadline(time.Now().Add(lingerTime))
		defer time.AfterFunc(lingerTime, func() { _ = pod.Close() }).Stop()
		upload.Wait()
		err = nil
	}
	_ = pod.Close()
	_ = r.client.SetReadDeadline(time.Now())
	upload.Wait()
	_ = r.client.SetReadDeadline(time.Time{})
	if errors.Is(err, net.ErrClosed) && clientErr != nil {
		return nil
	}
	return err
}

// upload returns the client's error. The pod's are for download to find.
func (r *relay) upload(pod Conn, rec *record) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	r.mu.Lock()
	chunk := r.replay
	r.mu.Unlock()
	for err := error(nil); ; {
		if len(chunk) > 0 {
			n, _ := pod.Write(chunk)
			rec.sent.Add(int64(n))
		}
		if errors.Is(err, io.EOF) {
			_ = pod.CloseWrite()
			return nil
		} else if err != nil {
			return err
		}
		var n int
		n, err = r.client.Read(buf[:])
		chunk = buf[:n]
		r.keep(chunk)
	}
}

// download returns the pod's error, which may be io.EOF, or nil if the client has left.
func (r *relay) download(pod Conn, rec *record, answered func()) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for first := true; ; {
		n, err := pod.Read(buf[:])
		if n > 0 {
			if first {
				first = false
				r.commit()
				answered()
				rec.talking.Add(1)
				defer rec.talking.Add(-1)
			}
			rec.received.Add(int64(n))
			if _, err := r.client.Write(buf[:n]); err != nil {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

func (r *relay) keep(chunk []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.committed = r.committed || len(r.replay)+len(chunk) > maxReplay; r.committed {
		r.replay = nil
	} else {
		r.replay = append(r.replay, chunk...)
	}
}

func (r *relay) commit() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.committed, r.replay = true, nil
}

// canRepeat reports whether, after run's error, another pod can be given all
// that the client has sent, with no byte arriving twice.
func (r *relay) canRepeat(err error) bool { return refused(err) && !r.committed }

// close ends the client's connection as the pod's ended.
func (r *relay) close(err error) {
	if err != nil {
		reset(r.client)
	} else {
		_ = r.client.Close()
	}
}

// reset closes a connection so that its client cannot take half an answer for a whole one.
func reset(client *net.TCPConn) {
	_ = client.SetLinger(0)
	_ = client.Close()
}
