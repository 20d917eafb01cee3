package rules

import (
	"errors"
	"net/http"
	"slices"

	"limpet.dev/limpet/internal/door/httpgw/websocket"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/mqtt"
)

// firstMessage has the door accept a WebSocket whose key is in its first message, and waits for
// that. It follows the guards, so those still answer in HTTP.
type firstMessage struct{}

func newFirstMessage(r *rule) stage {
	return when(slices.ContainsFunc(r.backends, func(b *backend) bool {
		return b.Policy.Has(snapshot.MQTT) || b.Policy.Has(snapshot.Hocuspocus)
	}), firstMessage{})
}

func (firstMessage) run(x *Exchange) Step {
	head := x.req.Head
	if !websocket.Is(head.Upgrade) || x.req.Method() != http.MethodGet {
		return next
	}
	// MQTT is told by its subprotocol. Hocuspocus has none, and its server takes the first that is offered.
	subprotocol := websocket.Subprotocol(head.Header, "mqtt", "mqttv3.1")
	switch {
	case subprotocol != nil && x.dependsOn(func(s *source) bool { return s.Kind == snapshot.MQTT }):
		x.req.MessageKind = snapshot.MQTT
	case x.dependsOn(func(s *source) bool { return s.Kind == snapshot.Hocuspocus }):
		x.req.MessageKind, subprotocol = snapshot.Hocuspocus, websocket.Subprotocol(head.Header)
	default:
		return next
	}
	fields, err := websocket.Accept(&head.Header, subprotocol)
	if err != nil {
		x.Failed(http.StatusBadRequest, err)
		return Reply
	}
	x.reply(http.StatusSwitchingProtocols)
	x.Header = append(x.Header, fields...)
	return Accept
}

// ReadMessages follows Accept. It is given what the client's messages have said so far, and the length
// of the first or -1. It returns nil once it has the key, and [Exchange.Named] follows. Else it
// returns [websocket.ErrShort] or a [*websocket.Error].
func (x *Exchange) ReadMessages(data []byte, first int) (err error) {
	var key []byte
	switch {
	case x.req.MessageKind == snapshot.MQTT: // its packets take no notice of messages
		if key, err = mqtt.ClientID(data); errors.Is(err, mqtt.ErrShort) {
			return websocket.ErrShort
		} else if err != nil {
			return &websocket.Error{Code: websocket.InvalidPayload, Cause: err.Error()}
		}
	case first < 0:
		key, err = websocket.HocuspocusDocument(data, false)
	default:
		key, err = websocket.HocuspocusDocument(data[:first], true)
	}
	x.req.MessageKey = string(key)
	return err
}

// Named runs the stages that follow the first message. It never blocks.
func (x *Exchange) Named() Step { return x.run(next) }
