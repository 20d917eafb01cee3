package eventloop

import (
	"time"

	"golang.org/x/sys/unix"
)

func (k *fdLink) undelivered() int64 { return int64(queueSize(k.fd, unix.SIOCOUTQ)) }

// sinceDelivery takes the older of two times: data is also sent again to a peer that has
// gone, and one that reads nothing still acknowledges the probes of its window.
func (k *fdLink) sinceDelivery() (time.Duration, bool) {
	info, err := unix.GetsockoptTCPInfo(k.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0, false
	}
	return time.Duration(max(info.Last_data_sent, info.Last_ack_recv)) * time.Millisecond, true
}
