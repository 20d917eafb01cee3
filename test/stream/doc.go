// Package stream tests the stream door of `limpet serve`, with clients on machines of their own.
package stream
