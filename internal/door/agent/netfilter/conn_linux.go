package netfilter

import (
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A Conn works on one table, in the network namespace of the thread that first
// uses it. It is not safe for concurrent use.
//
// It frames its own messages. Package nftables asks for an answer to each one,
// which overflows the socket in a large transaction, and drops the errno of a read.
type Conn struct {
	table  string
	socket *netlink.Conn
}

const (
	// kernelTimeout only keeps a lost answer from hanging the caller for ever.
	kernelTimeout = time.Minute
	// receiveSize is as much as the kernel puts in one part of a dump.
	receiveSize = 64 << 10
	// smallBatch fits in any socket's default send buffer.
	smallBatch = 64 << 10
)

var errInterrupted = errors.New("the ruleset changed while it was being read")

// NewConn returns a connection for the inet table with that name.
func NewConn(table string) *Conn { return &Conn{table: table} }

// Close frees the socket. Further use opens another.
func (c *Conn) Close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

// exchange runs talk on the socket. A failure may leave answers unread, so the
// socket is not used again.
func (c *Conn) exchange(talk func(*netlink.Conn) error) (err error) {
	if c.socket == nil {
		if c.socket, err = netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{MessageBufferSize: receiveSize}); err != nil {
			return fmt.Errorf("open a netfilter socket: %w", err)
		}
		// Otherwise an error quotes its whole request. Without it, errors are still errors.
		_ = c.socket.SetOption(netlink.CapAcknowledge, true)
	}
	if err = c.socket.SetDeadline(time.Now().Add(kernelTimeout)); err == nil {
		err = talk(c.socket)
	}
	if err != nil {
		c.Close()
	}
	return err
}

// Commit makes the change.
func (c *Conn) Commit(tx Transaction) error { return c.send(tx, true) }

// Check returns the error that Commit would, and changes nothing.
func (c *Conn) Check(tx Transaction) error { return c.send(tx, false) }

func (c *Conn) send(tx Transaction, commit bool) error {
	b := batch{table: c.table}
	if b.encode(tx); b.err != nil || len(b.messages) == 0 {
		return b.err
	}
	// The kernel answers after the whole batch, failures first. So the first answer
	// is this one only if all went well.
	b.messages[len(b.messages)-1].Header.Flags |= netlink.Acknowledge
	messages := append([]netlink.Message{batchMark(unix.NFNL_MSG_BATCH_BEGIN)}, b.messages...)
	if commit {
		messages = append(messages, batchMark(unix.NFNL_MSG_BATCH_END))
	}
	size := 0
	for _, m := range messages {
		size += unix.NLMSG_HDRLEN + len(m.Data)
	}
	return c.exchange(func(socket *netlink.Conn) error {
		if size > smallBatch {
			if err := socket.SetWriteBuffer(size); err != nil {
				return fmt.Errorf("make room for a transaction of %d bytes: %w", size, err)
			}
		}
		if _, err := socket.SendMessages(messages); err != nil {
			return err
		}
		_, err := socket.Receive()
		return err
	})
}

func batchMark(kind netlink.HeaderType) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: kind, Flags: netlink.Request},
		Data:   []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES},
	}
}

// genHeader is the size of struct nfgenmsg, which opens every message.
const genHeader = 4

func message(subsystem, kind uint16, family byte, flags netlink.HeaderFlags, body []byte) netlink.Message {
	return netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(subsystem<<8 | kind), Flags: netlink.Request | flags},
		Data:   append([]byte{family, unix.NFNETLINK_V0, 0, 0}, body...),
	}
}

// query sends a request, and streams the attributes of each answer to visit.
func (c *Conn) query(request netlink.Message, visit func(attributes)) error {
	interrupted := false
	err := c.exchange(func(socket *netlink.Conn) error {
		if _, err := socket.Send(request); err != nil {
			return err
		}
		for m, err := range socket.ReceiveIter() {
			if err != nil {
				return err
			}
			interrupted = interrupted || m.Header.Flags&netlink.DumpInterrupted != 0
			if m.Header.Type != netlink.Error && len(m.Data) > genHeader {
				visit(m.Data[genHeader:])
			}
		}
		return nil
	})
	if err == nil && interrupted {
		return errInterrupted
	}
	return err
}
