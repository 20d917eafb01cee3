package relay

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"golang.org/x/time/rate"

	"limpet.dev/limpet/internal/limits/fairshare"
)

// maxDiskCalls bounds the threads that a slow disk can hold.
const maxDiskCalls = 16

var (
	errExceedsDisk = errors.New("the body is larger than --body-buffer-limit allows")
	errDiskFull    = errors.New("other request bodies take up the namespace's share of --body-buffer-limit")
)

// A Disk is where all of a door's workers keep the bodies that they buffer.
type Disk struct {
	dir    string
	size   int64
	calls  chan struct{}
	log    *slog.Logger
	logged rate.Sometimes
	shares *fairshare.Keyed[string] // of bytes, by namespace
}

// NewDisk keeps up to size bytes in dir, or in the system's temporary directory if that is empty.
func NewDisk(dir string, size int64, log *slog.Logger) *Disk {
	return &Disk{
		dir: dir, size: size, calls: make(chan struct{}, maxDiskCalls), shares: fairshare.NewKeyed[string](size),
		log: log, logged: rate.Sometimes{Interval: time.Minute},
	}
}

// reserve lets a body that has own bytes on the disk grow by n.
func (d *Disk) reserve(namespace string, own, n int64) error {
	defer d.shares.Leave(namespace)
	switch share := d.shares.Join(namespace); {
	case own+n > fairshare.Most(d.size):
		return errExceedsDisk
	case !share.TakeN(n):
		return errDiskFull
	}
	return nil
}

// use runs a call that blocks on the disk.
func (d *Disk) use(ctx context.Context, call func() error) error {
	select {
	case d.calls <- struct{}{}:
		defer func() { <-d.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := call()
	if err != nil {
		d.logged.Do(func() {
			d.log.Error("a request body cannot be buffered", "error", err, "fix", "give --body-buffer-dir a directory that is writable and has room")
		})
	}
	return err
}

// create returns a file that has no name where the system allows, so that a crash leaves nothing behind.
func (d *Disk) create() (*os.File, error) {
	file, err := os.CreateTemp(d.dir, "limpet-body-")
	if err == nil {
		_ = os.Remove(file.Name())
	}
	return file, err
}

// discard gives back what was reserved for a file, which may be nil. It blocks.
func (d *Disk) discard(file *os.File, namespace string, size int64) {
	if file != nil {
		_ = d.use(context.Background(), func() error {
			_ = file.Close()
			_ = os.Remove(file.Name()) // Windows removes no file that is open
			return nil
		})
	}
	d.shares.Join(namespace).Add(-size)
	d.shares.Leave(namespace)
}
