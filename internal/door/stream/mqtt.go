package stream

import (
	"errors"
	"fmt"
	"io"
	"time"

	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/eventloop"
	"limpet.dev/limpet/internal/netio/mqtt"
)

const (
	// connectTimeout is how long a client has to send its client id.
	connectTimeout = 10 * time.Second
	// usualConnect is how much is read in search of one however short of buffers the worker is.
	usualConnect = 2 << 10
)

var (
	errNoClientID = errors.New("the MQTT client id is empty, and limpet.dev/on-missing-key is reject")
	errNoBuffers  = errors.New("there is no memory for so large a first packet")
)

// readsMQTT reports whether mqtt is the first of a policy's sources that work on a TCP port.
func readsMQTT(p *snapshot.Policy) bool {
	for _, s := range p.Sources {
		if s.Kind == snapshot.MQTT || s.Kind == snapshot.ClientIP {
			return s.Kind == snapshot.MQTT
		}
	}
	return false
}

// readConnect picks by the client id. It leaves the bytes in the client's input, for the pod.
func (c *call) readConnect() {
	id, err := mqtt.ClientID(c.client.Input())
	for errors.Is(err, mqtt.ErrShort) {
		if len(c.client.Input()) > usualConnect && c.worker.Pressed() {
			c.fail(overloaded, errNoBuffers)
			c.abort()
			return
		}
		if err = c.readMore(); err == nil {
			id, err = mqtt.ClientID(c.client.Input())
		}
	}
	switch notMQTT := errors.Is(err, mqtt.ErrNotConnect); {
	case eventloop.IsAgain(err):
	case len(id) > 0:
		c.pickFor(id)
	case (err == nil || notMQTT) && c.Policy.Has(snapshot.ClientIP), err == nil && !c.Policy.RejectMissing:
		c.pickFor(nil)
	case err == nil:
		c.refuseKey(errNoClientID, mqtt.Refusal(c.client.Input()))
	case errors.Is(err, mqtt.ErrTooLong):
		c.refuseKey(err, mqtt.Refusal(c.client.Input()))
	case notMQTT: // balancing it would move the sessions of clients that use TLS, with no sign of why
		c.refuseKey(fmt.Errorf("%w; to carry TLS or another protocol too, set limpet.dev/affinity to mqtt,client-ip", err), nil)
	case len(c.client.Input()) == 0 && errors.Is(err, io.EOF): // a health check
		c.end((*eventloop.Socket).Abort)
	case len(c.client.Input()) == 0 && !errors.Is(err, errLate): // one that resets
		c.abort()
	default:
		c.refuseKey(fmt.Errorf("reading the MQTT CONNECT packet: %w", err), nil)
	}
}

func (c *call) refuseKey(why error, answer []byte) {
	c.fail(noKey, fmt.Errorf("from %s: %w", c.peer.Addr(), why))
	c.turnAway(answer)
}
