package fourfold

import (
	"context"
	"math/rand/v2"
	"sort"
	"sync"
	"time"

	pb "fourfold/gen"
)

const (
	// How often the map is fetched and a node is checked, while calls need them.
	refreshInterval     = 10 * time.Second
	refreshAfterFailure = time.Second
	// gRPC redials by itself, so after a long rest an address may lead to another server.
	checkLifetime = 30 * time.Second
	listTimeout   = 4 * time.Second

	firstNodePause   = time.Second
	longestNodePause = 30 * time.Second
)

// router gives a call a direct connection to the leader of its key's partition if it has one, and
// otherwise the failover's. It has no timers: a call starts, in the background, whatever is due.
type router struct {
	*failover

	// mutex is taken before the failover's. It guards the nodes too.
	mutex      sync.Mutex
	partitions []*pb.Partition
	nodes      map[uint64]*node
	refreshAt  time.Time
	refreshing bool
}

// place is where the map says that a node is.
type place struct {
	clusterID uint64
	nodeID    uint64
	address   string
}

type node struct {
	place
	// conn is nil until a call wants the node, and takes calls only before trustedUntil.
	conn         *connection
	trustedUntil time.Time
	checkAt      time.Time
	checking     bool
	pause        time.Duration
}

// beginCall returns the connection for a call, which must then call its endCall. It asks for the key
// only if the cluster is split.
func (r *router) beginCall(key func() string) (*connection, error) {
	if !r.config.NoDirectRouting && !r.isClosed() {
		if conn := r.beginDirectCall(key); conn != nil {
			return conn, nil
		}
	}
	return r.failover.beginCall()
}

func (r *router) beginDirectCall(key func() string) *connection {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	now := time.Now()
	if !r.refreshing && !now.Before(r.refreshAt) {
		r.refreshing = r.spawn(r.refresh)
	}
	if len(r.partitions) == 0 {
		return nil
	}
	leader := r.leaderOf(key())
	if leader == nil {
		return nil
	}
	if !leader.checking && !now.Before(leader.checkAt) {
		r.startCheck(leader)
	}
	if !now.Before(leader.trustedUntil) {
		return nil
	}
	leader.conn.beginCall()
	return leader.conn
}

func (r *router) leaderOf(key string) *node {
	if key == "" {
		return nil
	}
	slot := KeySlot(key)
	index := sort.Search(len(r.partitions), func(i int) bool { return r.partitions[i].GetLastSlot() >= slot })
	if index == len(r.partitions) {
		return nil
	}
	return r.nodes[r.partitions[index].GetLeaderId()]
}

// refresh leaves it to the user's calls to find that an address has failed.
func (r *router) refresh() {
	var list *pb.ListPartitionsResponse
	conn, err := r.failover.beginCall()
	if err == nil {
		list, err = listPartitions(conn)
		conn.endCall()
	}
	wait := refreshInterval
	if err != nil && asError(err).blamesNode() {
		wait = refreshAfterFailure
	}

	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.refreshing = false
	r.refreshAt = time.Now().Add(wait)
	r.adopt(list)
}

// adopt takes a nil list as an empty one.
func (r *router) adopt(list *pb.ListPartitionsResponse) {
	nodes := map[uint64]*node{}
	for _, listed := range list.GetNodes() {
		place := place{list.ClusterId, listed.NodeId, listed.ClientAddress}
		if known := r.nodes[place.nodeID]; known != nil && known.place == place {
			nodes[place.nodeID] = known
		} else if place.address != "" {
			nodes[place.nodeID] = &node{place: place}
		}
	}
	for id, known := range r.nodes {
		if nodes[id] != known {
			known.disconnect()
		}
	}
	r.partitions = list.GetPartitions()
	r.nodes = nodes
}

func (r *router) startCheck(n *node) {
	if n.conn == nil {
		conn, err := dial(r.ctx, n.address, r.config)
		if err != nil {
			r.backOff(n)
			return
		}
		conn.direct = true
		conn.leave = func(cause error) { r.leaveNode(n, conn, cause) }
		if !r.spawn(conn.run) {
			_ = conn.Close()
			return
		}
		n.conn = conn
	}
	conn := n.conn
	n.checking = r.spawn(func() { r.check(n, conn) })
}

// check asks whether the node's address leads to that node.
func (r *router) check(n *node, conn *connection) {
	list, err := listPartitions(conn)

	r.mutex.Lock()
	defer r.mutex.Unlock()
	n.checking = false
	if n.conn != conn {
		return
	}
	if err != nil || list.NodeId != n.nodeID || list.ClusterId != n.clusterID {
		r.logger.Debug("fourfold: an address does not lead to its node", "address", n.address, "node", n.nodeID, "error", err)
		r.backOff(n)
		return
	}
	// Not at the first check, which a node that refuses every call passes too.
	if !n.trustedUntil.IsZero() {
		n.pause = 0
	}
	n.checkAt = time.Now().Add(refreshInterval)
	n.trustedUntil = time.Now().Add(checkLifetime)
}

// leaveNode acts once for each connection.
func (r *router) leaveNode(n *node, conn *connection, cause error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if n.conn == conn {
		r.logger.Debug("fourfold: lost a direct connection", "address", n.address, "error", cause)
		r.backOff(n)
	}
}

func (r *router) backOff(n *node) {
	n.disconnect()
	n.pause = min(max(2*n.pause, firstNodePause), longestNodePause)
	n.checkAt = time.Now().Add(n.pause/2 + rand.N(n.pause/2))
	// Its partitions may be about to get other leaders.
	if soon := time.Now().Add(refreshAfterFailure); soon.Before(r.refreshAt) {
		r.refreshAt = soon
	}
}

// disconnect lets the calls in flight finish.
func (n *node) disconnect() {
	if n.conn != nil {
		n.conn.retire()
	}
	n.conn = nil
	n.trustedUntil = time.Time{}
}

func listPartitions(conn *connection) (*pb.ListPartitionsResponse, error) {
	ctx, cancel := context.WithTimeout(conn.ctx, listTimeout)
	defer cancel()
	return pb.NewClusterServiceClient(conn).ListPartitions(ctx, &pb.ListPartitionsRequest{})
}
