package pinstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"limpet.dev/limpet/internal/session/journal"
)

var (
	//go:embed journal.lua
	journalSource string
	journalScript = newScript(journalSource)
)

// journal is outside the keys that a replica scans for pins.
func (l layout) journal() string { return strings.TrimSuffix(l.keys, "pin:") + "journal" }

// A valkeyJournal is for one caller at a time.
type valkeyJournal struct {
	store *Store
	// A new connection may reach a standby that missed the last writes.
	last        *connection
	connections int
}

func (*valkeyJournal) Shared() bool { return true }

func (j *valkeyJournal) run(ctx context.Context, args ...string) (string, error) {
	c := j.store.valkey.connection.Load()
	if c == nil || !j.store.Up() {
		return "", journal.ErrAway
	}
	if c != j.last {
		j.last, j.connections = c, j.connections+1
	}
	key := c.layout.journal()
	if namespace := j.store.valkey.cluster.Namespace; namespace != "" { // another namespace has another installation
		key += ":" + namespace
	}
	ctx, cancel := context.WithTimeout(ctx, j.store.timeout*batchPatience)
	defer cancel()
	texts, err := run(ctx, c.client, journalScript, []valkey.LuaExec{{Keys: []string{key}, Args: args}})
	if err != nil {
		return "", fmt.Errorf("%s: %w", key, err)
	}
	return texts[0], nil
}

func (j *valkeyJournal) Append(ctx context.Context, records [][]byte, keep time.Duration) error {
	args := []string{"append", "journal " + rand.Text(), strconv.FormatInt(keep.Milliseconds(), 10)}
	for _, data := range records {
		args = append(args, string(data))
	}
	_, err := j.run(ctx, args...)
	return err
}

func (j *valkeyJournal) Remove(ctx context.Context, places []uint64) error {
	args := []string{"remove"}
	for _, place := range places {
		args = append(args, strconv.FormatUint(place, 10))
	}
	_, err := j.run(ctx, args...)
	return err
}

func (j *valkeyJournal) Read(ctx context.Context, after uint64) (records []journal.Stored, generation string, err error) {
	text, err := j.run(ctx, "read", strconv.FormatUint(after, 10), strconv.Itoa(journalReadBytes))
	header, rest, _ := strings.Cut(text, "\n")
	for line := range strings.SplitSeq(rest, "\n") {
		digits, data, _ := strings.Cut(line, " ")
		if place, err := strconv.ParseUint(digits, 10, 64); err == nil && place > after {
			records = append(records, journal.Stored{Place: place, Data: []byte(data)})
		}
	}
	return records, fmt.Sprint(j.connections, " ", header), err
}
