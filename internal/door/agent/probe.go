package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"limpet.dev/limpet/affinity"
	nf "limpet.dev/limpet/internal/door/agent/netfilter"
	"limpet.dev/limpet/internal/model/snapshot"
)

// probe has the kernel check, and not keep, a table with every kind of rule.
func probe() error {
	sample := &snapshot.NodeService{Timeout: time.Second}
	pod := affinity.Pod{State: affinity.Ready}
	for _, addr := range []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")} {
		sample.Frontends = append(sample.Frontends, snapshot.Frontend{Kind: snapshot.ExternalIP, Socket: snapshot.Socket{Addr: netip.AddrPortFrom(addr, 1)}})
		pod.Endpoints = append(pod.Endpoints, affinity.Endpoint{Addr: addr, Ports: []affinity.Port{{Number: 1}}})
	}
	sample.Pods = []affinity.Pod{pod}
	kernel := nf.NewConn(Table + "-probe")
	defer kernel.Close()
	return explain(kernel.Check(Node{}.transaction(nf.Table{}, []*plan{Node{}.plan(sample)})))
}

// explain adds the fix to an error that says that this process cannot use nftables.
func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("the agent may not change nftables (%w); it needs CAP_NET_ADMIN: run it as root or, in a pod, "+
			"with hostNetwork, runAsUser 0 and the NET_ADMIN capability. --dry-run needs no privilege", err)
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.EINVAL),
		errors.Is(err, syscall.EPROTONOSUPPORT), errors.Is(err, syscall.EAFNOSUPPORT):
		return fmt.Errorf("this kernel lacks a part of nftables (%w); the agent needs Linux 5.4 or later with conntrack labels and the modules "+
			"nf_tables, nft_chain_nat, nft_nat, nft_masq, nft_ct, nft_hash, nft_fib_inet and nf_conntrack_netlink: "+
			"load them with modprobe, or use the stream door (limpet serve), which needs none", err)
	}
	return err
}
