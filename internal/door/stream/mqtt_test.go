package stream

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"limpet.dev/limpet/affinity"
	"limpet.dev/limpet/internal/model/snapshot"
	"limpet.dev/limpet/internal/netio/mqtt"
	"limpet.dev/limpet/test/process"
)

func connectPacket(version byte, id string) string {
	body := map[byte]string{3: "\x00\x06MQIsdp\x03\x02\x00\x3c", 4: "\x00\x04MQTT\x04\x02\x00\x3c", 5: "\x00\x04MQTT\x05\x02\x00\x3c\x03\x21\x00\x14"}[version]
	body += string(binary.BigEndian.AppendUint16(nil, uint16(len(id)))) + id
	return string(binary.AppendUvarint([]byte{0x10}, uint64(len(body)))) + body
}

// brokers starts pods that read to the end, and answer with their name and what they have read.
func (r *rig) brokers(n int) (pods []affinity.Pod) {
	for i := range n {
		name := fmt.Sprint("app-", i)
		pods = append(pods, r.pod(name, func(conn *net.TCPConn) {
			got, _ := io.ReadAll(conn)
			fmt.Fprintf(conn, "%s %s", name, got)
		}))
	}
	return pods
}

func (r *rig) keyBy(reject bool, kinds ...snapshot.SourceKind) {
	s := streamTo(tcp)
	s.Target.Policy = snapshot.Policy{RejectMissing: reject}
	for _, kind := range kinds {
		s.Target.Policy.Sources = append(s.Target.Policy.Sources, snapshot.Source{Kind: kind})
	}
	r.apply(s)
}

// finish sends the last of a connection's bytes, and returns the broker, which must have got them all.
func (r *rig) finish(conn net.Conn, last, all string) string {
	r.Helper()
	_, err := io.WriteString(conn, last)
	process.Check(r, err)
	process.Check(r, conn.(*net.TCPConn).CloseWrite())
	answer, err := io.ReadAll(conn)
	pod, got, _ := strings.Cut(string(answer), " ")
	if err != nil || got != all {
		r.Fatalf("the pod got %.60q, want %.60q: %v", got, all, err)
	}
	return pod
}

func (r *rig) brokerOf(client int, sent string) string {
	r.Helper()
	return r.finish(r.connect(tcp, client), sent, sent)
}

func (r *rig) placed(key affinity.Key) string {
	return strings.TrimPrefix(r.pool.Place(key).Name(), "ns/")
}

// wantBuffered waits until a connection without a pod has read that many bytes.
func (r *rig) wantBuffered(n int) {
	r.Helper()
	process.Eventually(r, fmt.Sprint(n, " bytes have been read"), func() (found bool) {
		for _, w := range r.workers {
			w.Do(func() {
				for c := range w.calls {
					found = found || c.hold == nil && len(c.client.Input()) == n
				}
			})
		}
		return found
	})
}

func TestADeviceKeepsItsBrokerFromANewAddress(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		pods := r.brokers(6)
		r.pool.Update(pods[:3:3])
		r.keyBy(false, snapshot.MQTT)
		var first []string
		for i := range 20 {
			id := fmt.Sprint("device-", i)
			want := r.placed(affinity.ValueKey([]byte(id)))
			if first = append(first, r.brokerOf(0, connectPacket(4, id)+"more")); first[i] != want {
				r.Errorf("%s got %s, want %s", id, first[i], want)
			}
		}
		r.pool.Update(pods)
		for i, want := range first {
			if got := r.brokerOf(1+i, connectPacket(byte(3+i%3), fmt.Sprint("device-", i))); got != want {
				r.Errorf("device %d had %s, and after a scale-up %s", i, want, got)
			}
		}
	})
}

func TestAConnectPacketMayComeByteByByteAfterAProxyHeader(t *testing.T) {
	eachEngine(t, behindProxy, func(r *rig) {
		r.pool.Update(r.brokers(5))
		r.keyBy(true, snapshot.MQTT)
		conn, packet := r.connect(tcp, 0), connectPacket(5, "lamp")
		_, _ = conn.Write(proxyHeader(2, tcp, remote(1), frontend))
		last := len(packet) - 1
		for i := range last {
			_, _ = io.WriteString(conn, packet[i:i+1])
			r.wantBuffered(i + 1)
		}
		if got, want := r.finish(conn, packet[last:], packet), r.placed(affinity.ValueKey([]byte("lamp"))); got != want {
			r.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestAConnectionWithoutAClientID(t *testing.T) {
	const clientHello = "\x16\x03\x01"
	eachEngine(t, Options{}, func(r *rig) {
		r.pool.Update(r.brokers(3))
		r.keyBy(false, snapshot.MQTT)
		got := map[string]int{}
		for range 6 {
			got[r.brokerOf(0, connectPacket(4, ""))]++
		}
		if got["app-0"] != 2 || got["app-1"] != 2 || got["app-2"] != 2 {
			r.Errorf("six empty ids went to %v", got)
		}
		process.Check(r, r.connect(tcp, 0).Close()) // a health check, which is no failure
		r.wantRefused(0, clientHello)
		r.wantOpen(tcp, 0)
		r.wantFailures(tcp, noKey, 1)

		r.keyBy(true, snapshot.MQTT, snapshot.ClientIP)
		for i := range 6 {
			want := r.placed(affinity.AddrKey(r.client(i)))
			if empty, other := r.brokerOf(i, connectPacket(4, "")), r.brokerOf(i, clientHello); empty != want || other != want {
				r.Errorf("client %d got %s and %s, want %s", i, empty, other, want)
			}
		}

		r.keyBy(true, snapshot.MQTT)
		tooLong := connectPacket(4, strings.Repeat("x", mqtt.MaxPrefix-1))[:100]
		for sent, want := range map[string]string{connectPacket(4, ""): "\x20\x02\x00\x02", connectPacket(5, ""): "\x20\x03\x00\x85\x00", tooLong: "\x20\x02\x00\x02"} {
			conn := r.connect(tcp, 0)
			_, _ = io.WriteString(conn, sent)
			if got, err := io.ReadAll(conn); string(got) != want || err != nil {
				r.Errorf("%.30q got %q and %v, want %q", sent, got, err, want)
			}
		}
		r.wantFailures(tcp, noKey, 4)
	})
}

func TestAnAddressListedFirstWaitsForNoBytes(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	r.pool.Update([]affinity.Pod{r.pod("greeter", func(conn *net.TCPConn) { fmt.Fprintln(conn, "hello") })})
	r.keyBy(false, snapshot.ClientIP, snapshot.MQTT)
	if got, err := bufio.NewReader(r.connect(tcp, 0)).ReadString('\n'); got != "hello\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAClientIDThatIsLateIsRefused(t *testing.T) {
	eachEngine(t, Options{}, func(r *rig) {
		r.pool.Update(r.brokers(1))
		r.keyBy(false, snapshot.MQTT)
		conn := r.connect(tcp, 0)
		_, _ = io.WriteString(conn, connectPacket(4, "lamp")[:9])
		r.wantBuffered(9)
		for _, w := range r.workers {
			w.postEach(func(c *call) { c.await(c.step, 1) }) // in place of a wait of connectTimeout
		}
		r.wantCut(conn)
		r.wantFailures(tcp, noKey, 1)
	})
}

func TestUnfinishedConnectPacketsTakeBoundedMemory(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	for i, w := range r.workers[1:] { // so that one worker gets them all
		w.Stop()
		r.workers[1+i] = r.workers[0]
	}
	r.pool.Update(r.brokers(1))
	r.keyBy(false, snapshot.MQTT)
	const size = 60 << 10
	const fit, sent = workerBuffers/size + 2, 2 * workerBuffers / size
	for range sent {
		_, _ = io.WriteString(r.connect(tcp, 0), connectPacket(4, strings.Repeat("x", size+1))[:size])
	}
	process.Eventually(t, "the excess is refused", func() bool { return r.failures(tcp, overloaded) >= sent-fit })
	r.brokerOf(0, connectPacket(4, "lamp"))
}

func TestASessionOnTCPEndsWithItsLastConnection(t *testing.T) {
	r := newRig(t, Options{}, fastestEngine)
	r.pool.Update(r.brokers(1))
	s := streamTo(tcp)
	s.Target.Policy = snapshot.Policy{Sources: []snapshot.Source{{Kind: snapshot.MQTT}}, EndsWithLastConnection: true}
	r.apply(s)
	r.brokerOf(0, connectPacket(4, "lamp"))
	r.wantOpen(tcp, 0)
	if pin, ok := r.pool.Lookup(affinity.ValueKey([]byte("lamp"))); ok && time.Until(pin.Expires) > 2*affinity.DefaultLinger {
		t.Errorf("the pin lasts until %s", pin.Expires)
	}
}
