package scenarios

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"fourfold"
	pb "fourfold/gen"
)

func collect[Item, Value any](w *world, items iter.Seq2[Item, error], value func(Item) Value) (values []Value) {
	w.t.Helper()
	for item, err := range items {
		w.ok(err)
		values = append(values, value(item))
	}
	return values
}

func TestARangeInReverseFetchesOnlyWhatIsUsed(t *testing.T) {
	w := newWorld(t)
	w.add("log", 1, 2, 3, 4, 5, 6)
	calls := 0
	client := w.intercepted(func(_ any, send func() error) error { calls++; return send() })
	request := &pb.RangeRequest{Key: "log", Start: "2", Reverse: true, Limit: 2}
	entries := client.Range(w.ctx, request)
	for range entries {
		break
	}
	w.equal(calls, 1)
	w.equal(collect(w, entries, fourfold.Entry.GetId), []string{"6-0", "5-0", "4-0", "3-0", "2-0"})
	w.equal([]any{calls, request.End}, []any{4, ""})
}

func TestAnIteratorEndsWithItsError(t *testing.T) {
	w := newWorld(t)
	var reasons []string
	for _, err := range w.ListGroups(w.ctx, &pb.ListGroupsRequest{Key: "missing"}) {
		reasons = append(reasons, fourfold.Reason(err))
	}
	w.equal(reasons, []string{"NO_SUCH_KEY"})
}

func TestBitsArePaged(t *testing.T) {
	w := newWorld(t)
	offsets := []uint64{0, 7, 8, 900, 70_000}
	_, err := w.Bitmap.SetBits(w.ctx, &pb.SetBitsRequest{Key: "bits", Offsets: offsets, Value: true})
	w.ok(err)
	request := &pb.ListBitsRequest{Source: &pb.ListBitsRequest_Key{Key: "bits"}, Limit: 2}
	w.equal(collect(w, w.ListBits(w.ctx, request), func(offset uint64) uint64 { return offset }), offsets)

	// Either would otherwise yield nothing.
	var reasons []string
	for _, err := range w.ListBitIDs(w.ctx, request) {
		reasons = append(reasons, fourfold.Reason(err))
	}
	request.IdMap = "users"
	for _, err := range w.ListBits(w.ctx, request) {
		reasons = append(reasons, fourfold.Reason(err))
	}
	w.equal(reasons, []string{"INVALID_ARGUMENT", "INVALID_ARGUMENT"})
}

// Some calls have no page size, so only long names can fill their pages.
func TestNamedItemsArePaged(t *testing.T) {
	const count = 1200
	w := newWorld(t)
	here := &pb.Position{Longitude: new(116.0), Latitude: new(39.0)}
	area := &pb.Fence_Circle{Circle: &pb.Circle{Center: here, Radius: 1}}
	var names []string
	members, fences := &pb.GeoServiceAddRequest{Key: "cars"}, &pb.SetFencesRequest{Key: "zones"}
	consumers, groups := &pb.ImportGroupRequest{Key: "jobs", Group: "workers"}, &pb.ExecuteRequest{}
	for n := range count {
		name := fmt.Sprintf("%04d%s", n, strings.Repeat("x", 1000))
		names = append(names, name)
		members.Members = append(members.Members, &pb.NewMember{Name: name, Position: here})
		fences.Fences = append(fences.Fences, &pb.Fence{Name: name, Area: area, StreamKey: "events"})
		consumers.Consumers = append(consumers.Consumers, &pb.ImportedConsumer{Name: name})
		create := &pb.CreateGroupRequest{Key: "log", Group: name, CreateStream: true}
		groups.Commands = append(groups.Commands, &pb.Command{Request: &pb.Command_StreamCreateGroup{StreamCreateGroup: create}})
	}
	w.bareWorkers()
	stored := func(_ any, err error) { t.Helper(); w.ok(err) }
	stored(w.Geo.Add(w.ctx, members))
	stored(w.Geo.SetFences(w.ctx, fences))
	stored(w.Stream.ImportGroup(w.ctx, consumers))
	for commands := range slices.Chunk(groups.Commands, 100) {
		stored(w.Batch.Execute(w.ctx, &pb.ExecuteRequest{Commands: commands}))
	}

	calls := 0
	client := w.intercepted(func(_ any, send func() error) error { calls++; return send() })
	check := func(found []string) {
		t.Helper()
		slices.Sort(found)
		if calls < 2 || !slices.Equal(found, names) {
			t.Errorf("%d calls gave %d names", calls, len(found))
		}
		calls = 0
	}
	search := &pb.SearchRequest{Key: "cars", Center: &pb.SearchRequest_FromPosition{FromPosition: here}, Limit: count}
	check(collect(w, client.SearchMembers(w.ctx, search), (*pb.Match).GetName))
	check(collect(w, client.ListMembers(w.ctx, &pb.ListRequest{Key: "cars", Limit: 500}), (*pb.Member).GetName))
	check(collect(w, client.ScanMembers(w.ctx, &pb.GeoServiceScanRequest{Key: "cars", Limit: 500}), (*pb.Member).GetName))
	check(collect(w, client.ListFences(w.ctx, &pb.ListFencesRequest{Key: "zones"}), (*pb.Fence).GetName))
	check(collect(w, client.ListGroups(w.ctx, &pb.ListGroupsRequest{Key: "log"}), (*pb.GroupInfo).GetName))
	check(collect(w, client.ListConsumers(w.ctx, &pb.ListConsumersRequest{Key: "jobs", Group: "workers"}), (*pb.ConsumerInfo).GetName))
}
