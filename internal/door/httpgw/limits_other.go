//go:build !unix

package httpgw

import "math"

func descriptorLimit() int64 { return math.MaxInt32 }
