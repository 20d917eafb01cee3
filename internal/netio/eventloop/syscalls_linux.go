package eventloop

import (
	"cmp"
	"io"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"limpet.dev/limpet/internal/netio/sockaddr"
)

// None of these calls blocks. They are raw because the scheduler would otherwise
// hand a loop's processor to another thread whenever the kernel takes a while, and
// wake its monitor thread to watch for that.

// takeOver closes a socket of the runtime's, and returns a descriptor of it that Go's poller does not watch.
func takeOver(s interface {
	syscall.Conn
	io.Closer
}) (fd int, err error) {
	defer s.Close()
	raw, err := s.SyscallConn()
	if err != nil {
		return -1, err
	}
	closed := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, cmp.Or(closed, os.NewSyscallError("dup", err))
}

func closeFD(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

// lingerNot makes closing the socket reset it.
func lingerNot(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

func resetFD(fd int) {
	lingerNot(fd)
	closeFD(fd)
}

func setOption(fd, level, option int, value int32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option), uintptr(unsafe.Pointer(&value)), 4, 0)
}

// socketError returns a socket's pending error, and clears it.
func socketError(fd int) unix.Errno {
	code, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return unix.Errno(code)
}

// queueSize returns how much of a socket's output is unacknowledged (SIOCOUTQ) or has never left (SIOCOUTQNSD).
func queueSize(fd int, request uintptr) (n int32) {
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&n)))
	return n
}

// backlog returns how many connections wait on a listener that is ready. Asking is
// cheaper than an accept that finds none, for which the kernel makes a socket first.
func backlog(listener int) uint32 {
	var info unix.TCPInfo
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(listener), unix.IPPROTO_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return max(info.Unacked, 1) // a sandbox's kernel may not say
}

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func accept(listener int) (int, netip.AddrPort, unix.Errno) {
	var addr sockaddr.Raw
	size := uint32(sockaddr.Size)
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&size)), socketFlags, 0, 0)
	return int(fd), addr.AddrPort(), errno
}

func localAddr(fd int) netip.AddrPort {
	var addr sockaddr.Raw
	size := uint32(sockaddr.Size)
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&size)))
	return addr.AddrPort()
}

// dial returns a socket of that kind, which may still be connecting, or -1. If
// the caller has bytes to send at once, they carry the handshake's last ACK.
func dial(kind int, to netip.AddrPort, hasBytes bool) (int, error) {
	var addr sockaddr.Raw
	size := addr.Set(to, 0)
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, uintptr(addr.Family()), uintptr(kind|socketFlags), 0)
	if errno != 0 {
		return -1, errno
	}
	if hasBytes {
		setOption(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
	}
	if _, _, errno = unix.RawSyscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&addr)), uintptr(size)); errno != 0 && errno != unix.EINPROGRESS {
		closeFD(int(fd))
		return -1, errno
	}
	// If nothing has that port on this host, the kernel may give it to the socket, which would then hear its own bytes.
	if localAddr(int(fd)) == to {
		resetFD(int(fd))
		return -1, unix.ECONNREFUSED
	}
	return int(fd), nil
}

// transfer sends or receives.
func transfer(trap uintptr, fd int, b []byte, flags int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), uintptr(flags), 0, 0)
	return int(n), errno
}
