// Package budget divides a process's memory and descriptors among the doors, the
// pins and the APIs, so that all of them can be full at once.
package budget

import (
	"math"
	"runtime/debug"
)

// Unlimited is the memory of a process that has no limit.
const Unlimited = math.MaxInt64

// Hundredths of the memory. The rest is for the cluster's objects, the runtime and garbage.
const (
	pinMemory    = 33
	httpMemory   = 28
	bufferMemory = 6
	tcpMemory    = 8
	udpMemory    = 4
	dnsMemory    = 3
	apiMemory    = 3
	rateMemory   = 1
)

// Thirty-seconds of the descriptors. The rest is for listeners, pipes, files, the
// API server, the pin store and clients that are being refused.
const (
	httpDescriptors = 16
	tcpDescriptors  = 8
	udpDescriptors  = 4
	dnsDescriptors  = 1
	apiDescriptors  = 1
)

// What one of each is taken to hold, in bytes.
const (
	HTTPConnection = 16 << 10
	RateClient     = 256
	streamEach     = 4 << 10
	dnsEach        = 8 << 10 // a goroutine
	apiEach        = 24 << 10
)

// A Budget is the default limits of one process. Flags may set others.
type Budget struct {
	// Memory and Descriptors are what was divided.
	Memory      int64
	Descriptors int

	// Pins is the bytes for the pins and tickets of all pools; zero if memory is unlimited.
	Pins int64
	// HTTPMemory is the bytes for all that HTTP connections, handshakes and HTTP/2
	// requests hold, but for the HTTPBuffers bytes through which they read and write.
	HTTPMemory  int64
	HTTPBuffers int
	// RateClients is how many addresses all rate limits remember.
	RateClients int
	// Each of these has a second descriptor, for its pod.
	HTTPConnections, StreamConnections int
	Flows                              int
	// DNSForwarded is queries that are upstream, and DNSWaiting those that wait for a pod or a pin.
	DNSConnections, DNSForwarded, DNSWaiting int
	AdminConnections, ControlConnections     int
}

// Process divides this process's Go memory limit and its limit on open files.
func Process() Budget { return Divide(debug.SetMemoryLimit(-1), descriptorLimit()) }

// Divide shares out the two limits. Each count has a floor, so that a process works
// at all: below 32 MiB or 1,024 descriptors the shares may not add up.
func Divide(memory int64, descriptors int) Budget {
	bytes := func(share int64) int64 { return memory / 100 * share }
	files := func(share int64) int64 { return int64(descriptors) / 32 * share }
	within := func(n, least, most int64) int { return int(min(max(n, least), most)) }

	b := Budget{
		Memory: memory, Descriptors: descriptors,
		HTTPMemory:        bytes(httpMemory),
		HTTPBuffers:       within(bytes(bufferMemory), 1<<20, 256<<20),
		HTTPConnections:   within(min(bytes(httpMemory)/HTTPConnection, files(httpDescriptors)/2), 64, 1<<20),
		StreamConnections: within(min(bytes(tcpMemory)/streamEach, files(tcpDescriptors)/2), 16, 32768),
		RateClients:       within(bytes(rateMemory)/RateClient, 1024, 1<<20),
		// A flow takes an ephemeral port, of which Linux has 28,232.
		Flows: within(min(bytes(udpMemory)/streamEach, files(udpDescriptors)), 16, 16384),
	}
	if memory != Unlimited {
		b.Pins = bytes(pinMemory)
	}

	// For each query upstream there are two connections, and four queries that wait.
	sevenths := bytes(dnsMemory) / dnsEach / 7
	b.DNSForwarded = within(min(sevenths, files(dnsDescriptors)/3), 8, 512)
	b.DNSConnections = 2 * b.DNSForwarded
	b.DNSWaiting = 4 * within(sevenths, 8, 512)

	api := min(bytes(apiMemory)/apiEach, files(apiDescriptors))
	b.ControlConnections = within(api/8, 8, 64)
	b.AdminConnections = within(api-int64(b.ControlConnections), 24, 1088)
	return b
}
