package pinstore

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
)

// fileFormat is the version of the layout below.
const fileFormat = 1

var (
	metaBucket = []byte("limpet")
	formatKey  = []byte("format")
	pinsBucket = []byte("pins")
)

// A record's key is the pool's name, then the key's 16 bytes. Its value has these
// fields, big-endian, at these offsets.
const (
	atChecksum = 0  // CRC-32C of the record's key and the rest of the value
	atExpires  = 4  // Unix milliseconds
	atPlaced   = 12 // Unix microseconds
	atVersion  = 20
	atFlags    = 28 // the bits below
	atPod      = 29 // to the end
)

const (
	flagEstablished = 1 << iota
	flagAlias
	flagConnected
	flagUntold
	flagOrigin // the pod follows an origin, as in Valkey, and a space
	flagHandshake
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	errBadRecord = errors.New("a pin's record is damaged")
)

func recordKey(pool string, key affinity.Key) []byte { return append([]byte(pool), key[:]...) }

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value[atExpires:])
}

func encodeRecord(key []byte, pin affinity.Pin) []byte {
	v := make([]byte, atPod, atPod+len(pin.Pod))
	binary.BigEndian.PutUint64(v[atExpires:], uint64(pin.Expires.UnixMilli()))
	binary.BigEndian.PutUint64(v[atPlaced:], uint64(pin.Placed.UnixMicro()))
	binary.BigEndian.PutUint64(v[atVersion:], pin.Version)
	origin := encodeOrigin(pin)
	for bit, set := range [...]bool{pin.Established, pin.Alias, pin.Connected, pin.Untold, origin != "", pin.Handshake} {
		if set {
			v[atFlags] |= 1 << bit
		}
	}
	if origin != "" {
		v = append(v, origin+" "...)
	}
	v = append(v, pin.Pod...)
	binary.BigEndian.PutUint32(v[atChecksum:], checksum(key, v))
	return v
}

func checkRecord(k, v []byte) error {
	if len(k) < len(affinity.Key{}) || len(v) < atPod || binary.BigEndian.Uint32(v[atChecksum:]) != checksum(k, v) {
		return errBadRecord
	}
	return nil
}

func decodeRecord(k, v []byte) (pool string, pin affinity.Pin, err error) {
	if err := checkRecord(k, v); err != nil {
		return "", pin, err
	}
	return string(recordPool(k)), recordPin(k, v, string(v[atPod:])), nil
}

func recordPool(k []byte) []byte { return k[:len(k)-len(affinity.Key{})] }

// recordPin reads a record that has been checked. tail is its value from atPod on.
func recordPin(k, v []byte, tail string) affinity.Pin {
	flags := v[atFlags]
	pin := affinity.Pin{
		Key:         affinity.Key(k[len(recordPool(k)):]),
		Pod:         tail,
		Placed:      time.UnixMicro(int64(binary.BigEndian.Uint64(v[atPlaced:]))),
		Expires:     recordExpiry(v),
		Version:     binary.BigEndian.Uint64(v[atVersion:]),
		Established: flags&flagEstablished != 0,
		Alias:       flags&flagAlias != 0,
		Connected:   flags&flagConnected != 0,
		Untold:      flags&flagUntold != 0,
		Handshake:   flags&flagHandshake != 0,
	}
	if flags&flagOrigin != 0 {
		var origin string
		origin, pin.Pod, _ = strings.Cut(pin.Pod, " ")
		pin.Life, pin.From = parseOrigin(origin)
	}
	return pin
}

func recordExpiry(v []byte) time.Time {
	if len(v) < atPod {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(v[atExpires:])))
}
