package pinstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/valkey-io/valkey-go"
)

const scanStep = 1000

// load reads every pin. In a cluster, replicas repeat their primaries' keys, and may be down.
func (s *valkeyStore) load(ctx context.Context, c *connection, pools Pools) error {
	if c.client.Mode() != valkey.ClientModeCluster {
		return s.loadNode(ctx, c, pools, c.client)
	}
	missing, err := primaries(ctx, c.client)
	if err != nil {
		return err
	}
	failure := errors.New("the client does not know them")
	for _, node := range c.client.Nodes() {
		id, err := node.Do(ctx, node.B().ClusterMyid().Build()).ToString()
		if err != nil {
			failure = err
		} else if missing[id] {
			if err := s.loadNode(ctx, c, pools, node); err != nil {
				return err
			}
			delete(missing, id)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the primaries %v were not read: %w", slices.Sorted(maps.Keys(missing)), failure)
	}
	return nil
}

// primaries returns the IDs of the nodes that serve slots. Unlike ROLE, the command
// is one that every cluster client needs, so no ACL forbids it.
func primaries(ctx context.Context, client valkey.Client) (map[string]bool, error) {
	ranges, err := client.Do(ctx, client.B().ClusterSlots().Build()).ToArray()
	ids := map[string]bool{}
	for _, r := range ranges {
		// A range is its first and last slot and its nodes, the primary first; a node is its host, port and ID.
		if fields, _ := r.ToArray(); len(fields) > 2 {
			if node, _ := fields[2].ToArray(); len(node) > 2 {
				id, _ := node[2].ToString()
				ids[id] = true
			}
		}
	}
	return ids, err
}

func (s *valkeyStore) loadNode(ctx context.Context, c *connection, pools Pools, node valkey.Client) error {
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		page, err := node.Do(ctx, node.B().Scan().Cursor(cursor).Match(c.layout.keys+"*").Count(scanStep).Build()).AsScanEntry()
		if err != nil {
			return err
		}
		if cursor = page.Cursor; len(page.Elements) == 0 {
			continue
		}
		calls := make([]valkey.LuaExec, len(page.Elements))
		for i := range calls {
			calls[i].Keys = page.Elements[i : i+1]
		}
		texts, err := run(ctx, c.client, getScript, calls)
		if err != nil {
			return err
		}
		for _, text := range texts {
			s.apply(c, pools, text)
		}
	}
	return nil
}
