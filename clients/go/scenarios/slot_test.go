package scenarios

import (
	"testing"

	"fourfold"
)

func TestAKeyHasItsSlotInRedisCluster(t *testing.T) {
	for key, want := range map[string]uint32{
		"123456789": 12739, "foo": 12182, "{foo}bar": 12182, "a{foo}{b}": 12182, "}{foo}": 12182,
		"foo{}{bar}": 8363, "foo{{bar}}": 4015, "": 0, "订单": 4529, "é{订单}": 4529, "{foo": 13308,
	} {
		if got := fourfold.KeySlot(key); got != want {
			t.Errorf("%q has the slot %d, want %d", key, got, want)
		}
	}
}
