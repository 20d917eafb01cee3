// Package demo shows each problem without and with Limpet. It sends real traffic through
// the real doors to echo servers on loopback, and stand-ins play the parts of Kubernetes.
package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
)

// A scene is one problem.
type scene struct {
	title string
	// standIn says what plays the part of Kubernetes.
	standIn string
	play    func(context.Context, *stage) (outcome, error)
}

var scenes = []scene{
	{"ClientIP affinity on a headless Service: DNS hands each client every address",
		"for cluster DNS: Limpet's DNS without affinity, and a client that takes any address", headless},
	{"One client, two ports: kube-proxy keeps a separate affinity table for each",
		"for kube-proxy: Limpet with a separate pool for each port", twoPorts},
	{"A cookie behind a second balancer: it holds a node, which then picks a pod afresh",
		"for both balancers: a replica picked at random, and a route without affinity", twoLayers},
	{"Rooms and single pods: an Ingress can only balance",
		"for another ingress: a route without affinity", rooms},
	{"Port-forward to a Service: kubectl keeps to one pod, and ends with it",
		"for kubectl: connections straight to the first pod; for Limpet's tunnels: loopback sockets", portForward},
	{"A rollout: Kubernetes deletes pods that have sessions, unless limpet.dev/hold makes it wait",
		"for Kubernetes: a loop that starts new pods and deletes the old, without and with asking Limpet's hold", rollout},
}

// An outcome is what a scene counted, in words. A line break starts a further finding.
type outcome struct {
	without, with string
	// held is whether Limpet kept its promise.
	held bool
}

// Run plays every scene. With stay set, it then serves until ctx ends.
func Run(ctx context.Context, out io.Writer, stay bool) error {
	s, err := newStage(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	fmt.Fprintf(out, "Two real Limpet replicas are running on loopback, with echo servers as stand-ins for pods.\n"+
		"There is no cluster, so each figure without Limpet comes from a stand-in too, not from Kubernetes.\n")
	for i, sc := range scenes {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, sc.title)
		result, err := sc.play(ctx, s)
		if err != nil {
			return fmt.Errorf("scene %d: %w", i+1, err)
		}
		const indent = "\n                   "
		fmt.Fprintf(out, "   stand-in        %s\n", sc.standIn)
		fmt.Fprintf(out, "   without Limpet  %s\n", strings.ReplaceAll(result.without, "\n", indent))
		fmt.Fprintf(out, "   with Limpet     %s\n", strings.ReplaceAll(result.with, "\n", indent))
		if !result.held {
			return fmt.Errorf("scene %d: a session moved, which is a fault in Limpet", i+1)
		}
	}
	if !stay {
		fmt.Fprintf(out, "\nTo try it by hand: limpet demo --serve\n")
		return nil
	}
	s.printInvitation(out)
	<-ctx.Done()
	return nil
}

// A tally records which pods each client or room reached.
type tally map[int]map[string]bool

// visit lets each of some clients make some calls.
func (t tally) visit(clients, calls int, call func(client, nth int) (pod string, err error)) error {
	for client := range clients {
		if t[client] == nil {
			t[client] = map[string]bool{}
		}
		for nth := range calls {
			pod, err := call(client, nth)
			if err != nil {
				return err
			}
			t[client][pod] = true
		}
	}
	return nil
}

// split counts the clients that reached more than one pod.
func (t tally) split() (n int) {
	for _, pods := range t {
		if len(pods) > 1 {
			n++
		}
	}
	return n
}

// pods counts the pods that any client reached.
func (t tally) pods() int {
	all := map[string]bool{}
	for _, pods := range t {
		for pod := range pods {
			all[pod] = true
		}
	}
	return len(all)
}

// compare measures one problem both ways. The text has a %d for the clients
// that were split, and one for all clients.
func compare(text string, measure func(withLimpet bool, t tally) error) (outcome, error) {
	without, with := tally{}, tally{}
	if err := measure(false, without); err != nil {
		return outcome{}, err
	}
	if err := measure(true, with); err != nil {
		return outcome{}, err
	}
	return outcome{
		without: fmt.Sprintf(text, without.split(), len(without)),
		with:    fmt.Sprintf(text+"; %d pods share them", with.split(), len(with), with.pods()),
		held:    with.split() == 0,
	}, nil
}
