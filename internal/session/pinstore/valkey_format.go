package pinstore

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"limpet.dev/limpet/affinity"
)

// The scripts make each change and its announcement one atomic step.
var (
	//go:embed put.lua
	putSource string
	//go:embed delete.lua
	deleteSource string
	//go:embed get.lua
	getSource string
	//go:embed mark.lua
	markSource string
	//go:embed end.lua
	endSource string
	//go:embed turn.lua
	turnSource string

	putScript, deleteScript, getScript = newScript(putSource), newScript(deleteSource), newScript(getSource)
	markScript, endScript, turnScript  = newScript(markSource), newScript(endSource), newScript(turnSource)
)

type script struct{ source, sha string }

func newScript(source string) script {
	return script{source, fmt.Sprintf("%x", sha1.Sum([]byte(source)))} // the server's name for it
}

// A layout names the keys and the channel of format 1. Another format would
// have other names, so that two releases never misread each other.
type layout struct{ keys, mark, turns, channel, replicas string }

func newLayout(prefix string, db int) layout {
	// Channels are not per database, as keys are.
	return layout{
		keys: prefix + ":1:pin:", mark: prefix + ":1:mark", turns: prefix + ":1:turn:",
		channel: fmt.Sprintf("%s:1:changes:%d", prefix, db), replicas: fmt.Sprintf("%s:1:replicas:%d", prefix, db),
	}
}

func (l layout) key(pool string, key affinity.Key) string {
	var digits [2 * len(key)]byte
	hex.Encode(digits[:], key[:])
	return l.keys + pool + ":" + string(digits[:])
}

// encodeValue writes "PLACED VERSION MARKS POD". The key's time to live is the expiry.
func encodeValue(pin affinity.Pin) string {
	b := strconv.AppendInt(make([]byte, 0, 128), pin.Placed.UnixMicro(), 10)
	b = strconv.AppendUint(append(b, ' '), pin.Version, 10)
	if b = append(b, " 0"...); pin.Established {
		b[len(b)-1] = '1'
	}
	for i, set := range [...]bool{pin.Alias, pin.Connected, pin.Untold, pin.Handshake} {
		if set {
			b = append(b, "acuh"[i])
		}
	}
	b = append(append(b, encodeOrigin(pin)...), ' ')
	return string(append(b, pin.Pod...))
}

// encodeOrigin writes ":LIFE:FROM", or nothing for a pin without them.
func encodeOrigin(pin affinity.Pin) string {
	if strings.ContainsAny(pin.From, " \t\n\v\f\r") {
		pin.From = ""
	}
	if pin.Life == 0 && pin.From == "" {
		return ""
	}
	return fmt.Sprintf(":%d:%s", pin.Life, pin.From)
}

func parseOrigin(text string) (life uint16, from string) {
	if text == "" {
		return 0, ""
	}
	digits, from, _ := strings.Cut(strings.TrimPrefix(text, ":"), ":")
	n, _ := strconv.ParseUint(digits, 10, 16) // a wrong life only raises the epoch
	if strings.ContainsAny(from, " \t\n\v\f\r") {
		from = ""
	}
	return uint16(n), from
}

// A notice is what the scripts return and announce: a key, its time to live in
// milliseconds (0 once deleted) and its value, on a line each. The end of a
// session is a deletion with the mark e, and its pin has no pod.
type notice struct {
	pool    string
	pin     affinity.Pin
	deleted bool
}

func (l layout) parseNotice(text string) (n notice, err error) {
	bad := func() (notice, error) { return notice{}, fmt.Errorf("%.120q is not a pin of format 1", text) }
	var lines [3]string
	var fields [4]string
	cut(lines[:], text, "\n")
	cut(fields[:], lines[2], " ")
	name, ours := strings.CutPrefix(lines[0], l.keys)
	split := strings.LastIndexByte(name, ':')
	if !ours || split < 0 || fields[3] == "" {
		return bad()
	}
	key, keyErr := affinity.ParseKey(name[split+1:])
	ttl, ttlErr := strconv.ParseUint(lines[1], 10, 42) // any more overflows a Duration
	placed, placedErr := strconv.ParseInt(fields[0], 10, 64)
	version, versionErr := strconv.ParseUint(fields[1], 10, 64)
	if keyErr != nil || ttlErr != nil || placedErr != nil || versionErr != nil {
		return bad()
	}
	marks, origin, _ := strings.Cut(fields[2], ":")
	has := func(mark string) bool { return strings.Contains(marks, mark) }
	n = notice{pool: name[:split], pin: affinity.Pin{Key: key, Placed: time.UnixMicro(placed)}}
	if ttl == 0 && has("e") {
		return n, nil
	}
	n.deleted = ttl == 0
	n.pin.Pod, n.pin.Version, n.pin.Expires = fields[3], version, time.Now().Add(time.Duration(ttl)*time.Millisecond)
	n.pin.Established, n.pin.Alias, n.pin.Connected, n.pin.Untold = has("1"), has("a"), has("c"), has("u")
	n.pin.Handshake = has("h")
	n.pin.Life, n.pin.From = parseOrigin(origin)
	return n, nil
}

// cut is [strings.SplitN] without its allocation. Parts that the text lacks are empty.
func cut(parts []string, text, separator string) {
	last := len(parts) - 1
	for i := range last {
		parts[i], text, _ = strings.Cut(text, separator)
	}
	parts[last] = text
}
