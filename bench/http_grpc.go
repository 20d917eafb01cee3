//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"limpet.dev/limpet/bench/rig"
)

const (
	grpcMethod      = "/bench.Echo/Echo"
	grpcConnections = 8
)

// rawCodec sends a *[]byte as it is, which spares the load's core the work of protobuf.
type rawCodec struct{}

func (rawCodec) Name() string                  { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }

func (rawCodec) Unmarshal(data []byte, v any) error {
	into := v.(*[]byte)
	*into = append((*into)[:0], data...)
	return nil
}

// A grpcCaller is one session's use of a connection: it sends a message and reads the answer.
type grpcCaller func(ctx context.Context, b *rig.B, conn *grpc.ClientConn) func(message, answer *[]byte) error

func grpcUnary(ctx context.Context, _ *rig.B, conn *grpc.ClientConn) func(message, answer *[]byte) error {
	return func(message, answer *[]byte) error { return conn.Invoke(ctx, grpcMethod, message, answer) }
}

func grpcStream(ctx context.Context, b *rig.B, conn *grpc.ClientConn) func(message, answer *[]byte) error {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, grpcMethod)
	b.Check(err)
	return func(message, answer *[]byte) error {
		if err := stream.SendMsg(message); err != nil {
			return err
		}
		return stream.RecvMsg(answer)
	}
}

func grpcRow(name, unit string, caller grpcCaller) rig.Row {
	pods := httpPods(newPodIPs(podCount))
	row := rig.Row{Name: name, Unit: unit, Brief: true, Targets: timesThePeers(1.1), Setup: func(b *rig.B) { startGRPCPods(b, pods) }}
	for _, proxy := range []httpProxy{limpetHTTP, haproxyHTTP, nginxHTTP} {
		row.Contenders = append(row.Contenders, rig.Contender{Name: proxy.name, Start: func(b *rig.B) rig.Trial {
			return grpcLoad(b, proxy.listen(b, httpSite{grpc: true, keyed: &byHeader}.over(pods)), caller)
		}})
	}
	return row
}

// startGRPCPods starts backends that answer each message with one whose every byte is their id.
func startGRPCPods(b *rig.B, pods httpPods) {
	for i, ip := range pods {
		answer := bytes.Repeat([]byte{byte(i + 1)}, streamMessage)
		server := grpc.NewServer(grpc.ForceServerCodec(rawCodec{}), grpc.NumStreamWorkers(loadWorkers),
			grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) (err error) {
				for message := []byte(nil); err == nil; {
					if err = stream.RecvMsg(&message); err == nil {
						err = stream.SendMsg(&answer)
					}
				}
				if errors.Is(err, io.EOF) {
					return nil
				}
				return err
			}))
		l, err := net.Listen("tcp", ip.String()+":8080")
		b.Check(err)
		b.Cleanup(server.Stop)
		go func() { _ = server.Serve(l) }()
	}
}

func grpcLoad(b *rig.B, f *httpFront, caller grpcCaller) rig.Trial {
	ctx, cancel := context.WithCancel(context.Background())
	b.Cleanup(cancel)
	message, conns := make([]byte, streamMessage), make([]*grpc.ClientConn, grpcConnections)
	session := func(i int) context.Context {
		return metadata.AppendToOutgoingContext(ctx, "x-key", fmt.Sprint("session-", i))
	}
	for i := range conns {
		conn, err := grpc.NewClient("passthrough:///"+f.addr, grpc.WithAuthority(siteHost), grpc.WithNoProxy(),
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
		b.Check(err)
		b.Cleanup(func() { _ = conn.Close() })
		first, cancel := context.WithTimeout(session(i), loadGrace)
		b.Cleanup(cancel)
		b.Check(conn.Invoke(first, grpcMethod, &message, new([]byte)))
		conns[i] = conn
	}
	pods := make(stickiness, loadWorkers)
	return closedLoop(b, f.Proxy, loadWorkers, func(i int) step {
		call, answer := caller(session(i), b, conns[i%len(conns)]), []byte(nil)
		return func() error {
			if err := call(&message, &answer); err != nil {
				return err
			}
			if len(answer) != streamMessage {
				return fmt.Errorf("an answer of %d bytes", len(answer))
			}
			return pods.check(i, uint32(answer[streamMessage-1]))
		}
	})
}
