// Package mqtt finds the client id in the CONNECT packet of MQTT 3.1, 3.1.1 and 5. It does no I/O.
package mqtt

import (
	"encoding/binary"
	"errors"
)

// MaxPrefix is how far into a connection the client id may end. What follows
// it, such as a will or a password, is not looked at and has no limit.
const MaxPrefix = 64 << 10

// The errors of [ClientID]. None quotes the input, which may hold a password.
var (
	// ErrShort means that the bytes so far may be the start of a CONNECT packet.
	ErrShort      = errors.New("the MQTT CONNECT packet is not complete")
	ErrNotConnect = errors.New("the first bytes are not a CONNECT packet of MQTT 3.1, 3.1.1 or 5")
	ErrTooLong    = errors.New("the MQTT client id does not end within the first 64 KiB")
)

const (
	typeConnect = 0x10
	// bridgeBit is set in the version by brokers that connect as a bridge.
	bridgeBit         = 0x80
	flagsAndKeepAlive = 3
)

// ClientID returns the client id, which may be empty, as a part of the first bytes
// of a connection. After [ErrShort], call it again with those bytes and more. Each
// call takes constant time, and none with [MaxPrefix] bytes returns ErrShort.
func ClientID(first []byte) ([]byte, error) {
	r := reader{data: first, end: MaxPrefix + 1}
	if r.header() == 5 {
		r.take(r.varint()) // properties
	}
	id := r.take(r.uint16())
	return id, r.err
}

// Refusal returns the CONNACK packet that rejects the client id of a CONNECT packet.
func Refusal(first []byte) []byte {
	const typeConnAck, identifierRejected, identifierNotValid = 0x20, 2, 0x85
	if r := (reader{data: first, end: MaxPrefix + 1}); r.header() == 5 {
		return []byte{typeConnAck, 3, 0, identifierNotValid, 0}
	}
	return []byte{typeConnAck, 2, 0, identifierRejected}
}

// header reads what all versions begin with.
func (r *reader) header() (version byte) {
	r.require(r.byte() == typeConnect)
	length := r.varint()
	r.end = r.at + length
	nameLength := r.uint16()
	r.require(nameLength == len("MQTT") || nameLength == len("MQIsdp"))
	name, version := string(r.take(nameLength)), r.byte()&^bridgeBit
	r.require(name == "MQIsdp" && version == 3 || name == "MQTT" && (version == 4 || version == 5))
	r.take(flagsAndKeepAlive)
	return version
}

// A reader returns zeros after its first error.
type reader struct {
	data    []byte
	at, end int // end is the packet's
	err     error
}

func (r *reader) require(ok bool) {
	if !ok && r.err == nil {
		r.err = ErrNotConnect
	}
}

func (r *reader) take(n int) []byte {
	switch r.require(r.at+n <= r.end); {
	case r.err != nil:
	case r.at+n > MaxPrefix:
		r.err = ErrTooLong
	case r.at+n > len(r.data):
		r.err = ErrShort
	default:
		r.at += n
		return r.data[r.at-n : r.at : r.at]
	}
	return nil
}

func (r *reader) byte() byte {
	if b := r.take(1); r.err == nil {
		return b[0]
	}
	return 0
}

func (r *reader) uint16() int {
	if b := r.take(2); r.err == nil {
		return int(binary.BigEndian.Uint16(b))
	}
	return 0
}

// varint reads up to four groups of seven bits, the lowest first.
func (r *reader) varint() (n int) {
	for shift := 0; shift < 28; shift += 7 {
		b := r.byte()
		if n |= int(b&0x7f) << shift; b < 0x80 {
			return n
		}
	}
	r.require(false)
	return 0
}
