package pinstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// A mark says whose pins a key space holds, and since when. A server that loses
// its data loses the mark too, which is how replicas notice: their connections stay.
type mark struct {
	cluster string
	made    int64 // Unix microseconds
}

func (m mark) String() string { return fmt.Sprint(m.made, " ", m.cluster) }

// readMark leaves a new mark if asked to and there is none, or if replace is set.
func (s *valkeyStore) readMark(ctx context.Context, c valkey.Client, l layout, leave, replace bool) (m mark, found bool, err error) {
	args := []string{"", "0"}
	if leave {
		args[0] = mark{s.cluster.UID, time.Now().UnixMicro()}.String()
	}
	if replace {
		args[1] = "1"
	}
	texts, err := run(ctx, c, markScript, []valkey.LuaExec{{Keys: []string{l.mark}, Args: args}})
	if err != nil {
		return m, false, err
	}
	made, cluster, _ := strings.Cut(texts[0], " ")
	m.made, _ = strconv.ParseInt(made, 10, 64) // any other text is a mark too, and an old one
	m.cluster = cluster
	return m, texts[0] != "", nil
}

// locate returns this cluster's key space. The first cluster to come has the plain
// one, where pins without a mark are too; any other has one named after it. A
// cluster that has its own never goes back, so its replicas agree however they race.
func (s *valkeyStore) locate(ctx context.Context, c valkey.Client) (l layout, m mark, err error) {
	db := s.address.client.SelectDB
	plain, own := newLayout(s.address.prefix, db), newLayout(s.address.prefix+":"+s.cluster.UID, db)
	if s.cluster.Namespace != "" { // installations in different namespaces have no pool in common
		plain.mark += ":" + s.cluster.Namespace
	}
	separate := s.cluster.UID != "" && !s.address.prefixGiven
	if separate && !s.ownSpace {
		if _, s.ownSpace, err = s.readMark(ctx, c, own, false, false); err != nil {
			return l, m, err
		}
	}
	if !s.ownSpace {
		if m, _, err = s.readMark(ctx, c, plain, true, false); err == nil && separate && m.cluster == "" {
			m, _, err = s.readMark(ctx, c, plain, true, true) // it was left by a replica that reads files
		}
		if err != nil || !separate || m.cluster == s.cluster.UID {
			return plain, m, err
		}
		s.ownSpace = true
	}
	m, _, err = s.readMark(ctx, c, own, true, false)
	return own, m, err
}
