package stream

import (
	"errors"
	"io"
	"net"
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

type socket interface {
	syscall.Conn
	io.Closer
}

// duplicate returns a descriptor of the socket that Go's poller does not watch, or -1.
func duplicate(s syscall.Conn) (int, error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return -1, err
	}
	copied := -1
	var dupErr error
	err = raw.Control(func(fd uintptr) { copied, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return copied, errors.Join(err, dupErr)
}

// asConn trades a descriptor for a connection, or closes it.
func asConn(fd int) (net.Conn, error) {
	file := os.NewFile(uintptr(fd), "client")
	defer file.Close()
	return net.FileConn(file)
}

func closeFD(fd int) {
	if fd >= 0 {
		_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
	}
}

func resetFD(fd int) {
	abort := unix.Linger{Onoff: 1}
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_LINGER, uintptr(unsafe.Pointer(&abort)), unix.SizeofLinger, 0)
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

// unsent returns how many of the bytes that a socket has taken have never left it.
func unsent(fd int) (n int32) {
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCOUTQNSD, uintptr(unsafe.Pointer(&n)))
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
	return int(fd), nil
}

func receive(fd int, b []byte, flags int) (int, unix.Errno) {
	return transfer(unix.SYS_RECVFROM, fd, b, flags)
}

func send(fd int, b []byte, flags int) (int, unix.Errno) {
	return transfer(unix.SYS_SENDTO, fd, b, flags|unix.MSG_NOSIGNAL)
}

func transfer(trap uintptr, fd int, b []byte, flags int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), uintptr(flags), 0, 0)
		if errno != unix.EINTR {
			return max(int(n), 0), errno
		}
	}
}

// signal adds one to an eventfd.
func signal(fd int) {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}

func closeWrite(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0) }

func poll(epoll int, events []unix.EpollEvent) []unix.EpollEvent {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
		if errno != unix.EINTR {
			return events[:max(int(n), 0)]
		}
	}
}
