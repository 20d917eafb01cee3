package demo

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"

	"limpet.dev/limpet/internal/app/demo/echo"
	"limpet.dev/limpet/internal/app/serve"
)

// twoLayers sends each request to a replica at random, as a cloud load balancer does.
func twoLayers(ctx context.Context, s *stage) (outcome, error) {
	return compare("%d of %d browsers changed pod in 6 requests and a scale-up", func(withLimpet bool, t tally) error {
		host := map[bool]string{false: "plain.example.com", true: "shop.example.com"}[withLimpet]
		jars := make([][]*http.Cookie, clients)
		return s.acrossScaleUp(ctx, func() error {
			return t.visit(clients, 3, func(client, _ int) (string, error) {
				return s.get(ctx, s.replicas[rand.N(len(s.replicas))], host, "/", &jars[client])
			})
		})
	})
}

func rooms(ctx context.Context, s *stage) (outcome, error) {
	const count = 50
	result, err := compare("%d of %d rooms were split over pods by 6 visitors and a scale-up", func(withLimpet bool, t tally) error {
		host := map[bool]string{false: "plain.example.com", true: "meet.example.com"}[withLimpet]
		return s.acrossScaleUp(ctx, func() error {
			return t.visit(count, 3, func(room, visitor int) (string, error) {
				path := []string{"/rooms/%d", "/?room=%d"}[visitor%2]
				return s.get(ctx, s.replicas[0], host, fmt.Sprintf(path, room), new([]*http.Cookie))
			})
		})
	})
	if err != nil {
		return result, err
	}
	reached := 0
	for _, pod := range s.pods {
		got, err := s.get(ctx, s.replicas[0], pod.Name+".pods.example.com", "/", new([]*http.Cookie))
		if err != nil {
			return result, err
		}
		if got == pod.Name {
			reached++
		}
	}
	result.with += fmt.Sprintf("\n%d of %d pods answered at web-N.pods.example.com, through one rule", reached, len(s.pods))
	result.held = result.held && reached == len(s.pods)
	return result, nil
}

// acrossScaleUp sends traffic to few pods, and again to all.
func (s *stage) acrossScaleUp(ctx context.Context, traffic func() error) error {
	for _, pods := range []int{fewPods, allPods} {
		if err := s.scale(ctx, pods); err != nil {
			return err
		}
		if err := traffic(); err != nil {
			return err
		}
	}
	return nil
}

// get returns the pod that answers, and keeps any cookie in jar.
func (s *stage) get(ctx context.Context, replica *serve.Server, host, path string, jar *[]*http.Cookie) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+replica.Addr(serve.HTTP).String()+path, nil)
	if err != nil {
		return "", err
	}
	request.Host = host
	for _, c := range *jar {
		request.AddCookie(c)
	}
	response, err := s.client.Do(request)
	if err == nil && len(response.Cookies()) > 0 {
		*jar = response.Cookies()
	}
	return podOf(response, err)
}

func podOf(response *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return response.Header.Get(echo.Header), err
}
