//go:build !unix

package budget

import "math"

func descriptorLimit() int { return math.MaxInt32 }
