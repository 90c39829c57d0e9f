package scenarios

import (
	"testing"

	pb "fourfold/gen"
)

func TestAttributesAreMaps(t *testing.T) {
	w := newWorld(t)
	here := &pb.Position{Longitude: new(116.0), Latitude: new(39.0)}
	_, err := w.Geo.Add(w.ctx, &pb.GeoServiceAddRequest{Key: "cars", Members: []*pb.NewMember{{Name: "a", Position: here}, {Name: "b", Position: here}}})
	w.ok(err)
	attributes := map[string]string{"class": "xl"}
	_, err = w.Geo.SetAttributes(w.ctx, &pb.SetAttributesRequest{Key: "cars", Members: []*pb.AttributeChange{{Name: "b", Attributes: attributes}}})
	w.ok(err)
	search := &pb.SearchRequest{
		Key:            "cars",
		Shape:          &pb.SearchRequest_Bounds{Bounds: &pb.Bounds{West: 100, East: 120, North: 60}},
		Where:          []*pb.AttributeFilter{{Attribute: "class", Test: &pb.AttributeFilter_Equals{Equals: "xl"}}},
		WithAttributes: true,
	}
	w.equal(collect(w, w.SearchMembers(w.ctx, search), (*pb.Match).GetAttributes), []map[string]string{attributes})
}

func TestCombinationsNest(t *testing.T) {
	w := newWorld(t)
	_, err := w.Bitmap.SetBit(w.ctx, &pb.SetBitRequest{Key: "mon", Value: true})
	w.ok(err)
	inner := &pb.Combination{Operation: pb.BitOperation_BIT_OPERATION_NOT, Keys: []string{"mon"}}
	operands := []*pb.Operand{{Source: &pb.Operand_Combination{Combination: inner}}}
	reply, err := w.Bitmap.Combine(w.ctx, &pb.CombineRequest{Operation: pb.BitOperation_BIT_OPERATION_OR, Operands: operands})
	w.ok(err)
	w.equal(reply.GetCount(), uint64(7))
}
