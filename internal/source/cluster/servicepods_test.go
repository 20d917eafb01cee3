package cluster

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestCoveringSelectsEveryServicesPods(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		selectors := make([]map[string]string, 1+random.IntN(3)*random.IntN(60))
		for i := range selectors {
			selectors[i] = map[string]string{}
			for _, key := range []string{"app", "example.com/tier"} {
				if random.IntN(200) > 0 {
					selectors[i][key] = []string{fmt.Sprint("v", i), "same", ""}[random.IntN(100)/49]
				}
			}
		}
		selector, err := labels.Parse(covering(selectors))
		for _, own := range selectors {
			if err != nil || !selector.Matches(labels.Set(own)) {
				t.Fatalf("%q misses %v: %v", covering(selectors), own, err)
			}
		}
	}
	if got := covering([]map[string]string{{"app": "b", "tier": "x"}, {"app": "a"}}); got != "app in (a,b)" {
		t.Error(got)
	}
}
