package datagram

import (
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/pacing"
	"limpet.dev/limpet/internal/netio/sockaddr"
)

func listenAll(port uint16) ([]*Socket, error) {
	s, err := listen(netip.AddrPortFrom(netip.Addr{}, port))
	if err != nil {
		return nil, err
	}
	level, option := unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO // covers IPv4 too
	if s.Addr().Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_PKTINFO
	}
	var setErr error
	err = s.raw.Control(func(fd uintptr) { setErr = unix.SetsockoptInt(int(fd), level, option, 1) })
	if err = errors.Join(err, setErr); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return []*Socket{s}, nil
}

type mmsghdr struct {
	unix.Msghdr
	size uint32
}

// An envelope is what one message header points to.
type envelope struct {
	iov     unix.Iovec
	control control
	name    sockaddr.Raw
}

// A control message holds an in_pktinfo or an in6_pktinfo.
type control struct {
	unix.Cmsghdr
	info [24]byte
}

func (c *control) local() netip.Addr {
	if c.Level == unix.IPPROTO_IP {
		return netip.AddrFrom4([4]byte(c.info[4:]))
	}
	return netip.AddrFrom16([16]byte(c.info[:])).Unmap()
}

// setLocal returns the message's size.
func (c *control) setLocal(addr netip.Addr) int {
	*c = control{}
	size := unix.SizeofInet6Pktinfo
	switch {
	case !addr.IsValid():
		return 0
	case addr.Is4():
		c.Level, c.Type, size = unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo
		*(*[4]byte)(c.info[4:]) = addr.As4()
	default:
		c.Level, c.Type = unix.IPPROTO_IPV6, unix.IPV6_PKTINFO
		*(*[16]byte)(c.info[:]) = addr.As16()
	}
	c.SetLen(unix.CmsgLen(size))
	return unix.CmsgSpace(size)
}

type batch struct {
	headers   []mmsghdr
	envelopes []envelope
}

func newBatch(count int) batch {
	b := batch{make([]mmsghdr, count), make([]envelope, count)}
	for i := range count {
		h, e := &b.headers[i], &b.envelopes[i]
		h.Name, h.Iov, h.Control = &e.name[0], &e.iov, (*byte)(unsafe.Pointer(&e.control))
		h.SetIovlen(1)
	}
	return b
}

// call never blocks, so the scheduler need not hear of it.
func call(trap uintptr, fd int, headers []mmsghdr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

// A Reader holds the buffers of one reading goroutine.
type Reader struct {
	batch
	buf     []byte
	size    int
	packets []Packet
	burst   pacing.Burst
	try     func(fd uintptr) bool
}

// NewReader returns a reader of up to count datagrams at a time, each cut to size bytes.
func NewReader(count, size int) *Reader {
	r := &Reader{batch: newBatch(count), buf: make([]byte, count*size), size: size}
	for i := range count {
		r.envelopes[i].iov.Base = &r.buf[i*size]
		r.envelopes[i].iov.SetLen(size)
		r.reset(i)
	}
	r.try = func(fd uintptr) bool {
		if len(r.Receive(int(fd))) == 0 {
			r.burst.End()
		}
		return len(r.packets) > 0
	}
	return r
}

func (r *Reader) reset(i int) {
	r.headers[i].Namelen = sockaddr.Size
	r.headers[i].SetControllen(int(unsafe.Sizeof(control{})))
}

// Read waits for datagrams, which are valid until the next call. It fails only
// when the socket is closed.
func (r *Reader) Read(s *Socket) ([]Packet, error) {
	r.burst.Yield()
	if err := s.raw.Read(r.try); err != nil {
		return nil, err
	}
	return r.packets, nil
}

// Receive is [Reader.Read] for a caller that polls the descriptor itself. It does not wait.
func (r *Reader) Receive(fd int) []Packet {
	r.packets = r.packets[:0]
	n, errno := call(unix.SYS_RECVMMSG, fd, r.headers)
	if errno != 0 {
		return nil
	}
	for i := range n {
		h, e := &r.headers[i], &r.envelopes[i]
		p := Packet{Path{Peer: e.name.AddrPort(), scope: e.name.Scope()}, r.buf[i*r.size:][:h.size]}
		if h.Controllen > 0 {
			p.Local = e.control.local()
		}
		r.packets = append(r.packets, p)
		r.reset(i)
	}
	return r.packets
}

// A Writer holds the buffers of one writing goroutine. The zero value is ready.
type Writer struct{ batch }

// Write sends packets, and returns how many it had to drop. It does not wait.
func (w *Writer) Write(s *Socket, packets ...Packet) (dropped int) {
	dropped = len(packets)
	_ = s.raw.Control(func(fd uintptr) { dropped = w.Send(int(fd), packets) })
	return dropped
}

// Send is [Writer.Write] for a caller that holds the descriptor itself.
func (w *Writer) Send(fd int, packets []Packet) (dropped int) {
	if len(w.headers) < len(packets) {
		w.batch = newBatch(len(packets))
	}
	for i, p := range packets {
		h, e := &w.headers[i], &w.envelopes[i]
		h.Namelen = e.name.Set(p.Peer, p.scope)
		h.SetControllen(e.control.setLocal(p.Local))
		e.iov.Base = unsafe.SliceData(p.Data)
		e.iov.SetLen(len(p.Data))
	}
	for left := w.headers[:len(packets)]; len(left) > 0; {
		n, errno := call(unix.SYS_SENDMMSG, fd, left)
		if errno != 0 { // of the first packet alone
			n = 1
			dropped++
		}
		left = left[n:]
	}
	return dropped
}
