package pinstore

import (
	"crypto/sha1"
	_ "embed"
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

	putScript, deleteScript, getScript = newScript(putSource), newScript(deleteSource), newScript(getSource)
	markScript                         = newScript(markSource)
)

type script struct{ source, sha string }

func newScript(source string) script {
	return script{source, fmt.Sprintf("%x", sha1.Sum([]byte(source)))} // the server's name for it
}

// A layout names the keys and the channel of format 1. Another format would
// have other names, so that two releases never misread each other.
type layout struct{ keys, mark, channel string }

func newLayout(prefix string, db int) layout {
	// Channels are not per database, as keys are.
	return layout{keys: prefix + ":1:pin:", mark: prefix + ":1:mark", channel: fmt.Sprintf("%s:1:changes:%d", prefix, db)}
}

func (l layout) key(pool string, key affinity.Key) string { return l.keys + pool + ":" + key.String() }

// encodeValue writes "PLACED VERSION ESTABLISHED POD". The key's time to live is the expiry.
func encodeValue(pin affinity.Pin) string {
	established := 0
	if pin.Established {
		established = 1
	}
	return fmt.Sprintf("%d %d %d %s", pin.Placed.UnixMicro(), pin.Version, established, pin.Pod)
}

// A notice is what the scripts return and announce: a key, its time to live in
// milliseconds (0 once deleted) and its value, on a line each.
type notice struct {
	pool    string
	pin     affinity.Pin
	deleted bool
}

func (l layout) parseNotice(text string) (n notice, err error) {
	bad := func() (notice, error) { return notice{}, fmt.Errorf("%.120q is not a pin of format 1", text) }
	lines := strings.SplitN(text, "\n", 3)
	name, ours := strings.CutPrefix(lines[0], l.keys)
	split := strings.LastIndexByte(name, ':')
	if len(lines) < 3 || !ours || split < 0 {
		return bad()
	}
	fields := strings.SplitN(lines[2], " ", 4)
	if len(fields) < 4 || fields[3] == "" {
		return bad()
	}
	key, keyErr := affinity.ParseKey(name[split+1:])
	ttl, ttlErr := strconv.ParseUint(lines[1], 10, 42) // any more overflows a Duration
	placed, placedErr := strconv.ParseInt(fields[0], 10, 64)
	version, versionErr := strconv.ParseUint(fields[1], 10, 64)
	if keyErr != nil || ttlErr != nil || placedErr != nil || versionErr != nil {
		return bad()
	}
	return notice{pool: name[:split], deleted: ttl == 0, pin: affinity.Pin{
		Key: key, Pod: fields[3], Version: version, Established: fields[2] == "1",
		Placed: time.UnixMicro(placed), Expires: time.Now().Add(time.Duration(ttl) * time.Millisecond),
	}}, nil
}
