package affinity_test

import (
	"context"
	"fmt"

	"limpet.dev/limpet/affinity"
)

func webPods(names ...string) (pods []affinity.Pod) {
	for _, name := range names {
		pods = append(pods, affinity.Pod{Name: "default/" + name, State: affinity.Ready})
	}
	return pods
}

// A room stays on its pod through a scale-up, and moves once when that pod goes.
func Example() {
	pool := affinity.NewPool("default/web", affinity.Options{})
	room := affinity.Request{Key: affinity.ValueKey([]byte("room-42"))}
	for _, pods := range [][]affinity.Pod{
		webPods("web-0"),
		webPods("web-0", "web-1", "web-2"),
		webPods("web-2"),
		webPods("web-0", "web-1", "web-2"),
	} {
		pool.Update(pods)
		choice, err := pool.Pick(context.Background(), room)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(choice.Member.Name(), choice.Reason)
	}
	// Output:
	// default/web-0 placed
	// default/web-0 pinned
	// default/web-2 moved
	// default/web-2 pinned
}

// A ticket, which the client keeps, takes a session to its pod on any replica.
func ExampleTicket() {
	first, second := affinity.NewPool("default/web", affinity.Options{}), affinity.NewPool("default/web", affinity.Options{})
	first.Update(webPods("web-1"))
	second.Update(webPods("web-0", "web-1", "web-2"))

	session := affinity.Request{Key: affinity.RandomKey(), Mode: affinity.Carried}
	choice, _ := first.Pick(context.Background(), session)
	session.Ticket = choice.Ticket

	choice, _ = second.Pick(context.Background(), session)
	fmt.Println(choice.Member.Name(), choice.Reason)
	// Output: default/web-1 ticket
}

// When a room moves, its connections to the old pod are closed.
func ExamplePool_Hold() {
	pool := affinity.NewPool("default/web", affinity.Options{})
	pool.Update(webPods("web-0"))
	room := affinity.Request{Key: affinity.ValueKey([]byte("room-42"))}
	choice, _ := pool.Pick(context.Background(), room)
	hold := pool.Hold(room, choice.Member, func() { fmt.Println("closing the connection to web-0") })
	defer hold.Release()

	pool.Update(webPods("web-1"))
	choice, _ = pool.Pick(context.Background(), room)
	fmt.Println(choice.Member.Name(), choice.Reason)
	// Output:
	// closing the connection to web-0
	// default/web-1 moved
}
