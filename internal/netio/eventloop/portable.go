//go:build !linux

package eventloop

import "net"

func newPoller() poller { return newSleeper() }

func (l *Loop) kernelLink(net.Conn, *Socket) (link, error) { return nil, nil }

type kernelPipe struct{}

// Splice moves nothing: only Linux can move bytes between sockets without copying them.
func (s *Socket) Splice(*Socket, int64) int { return 0 }

func (s *Socket) flushSpliced() bool { return true }

func (s *Socket) dropSpliced() {}
