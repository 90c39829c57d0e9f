//! Where keys belong in a split cluster.

use fourfold_client::key_slot;

#[test]
fn a_key_has_its_slot_in_redis_cluster() {
    let slots = [
        ("123456789", 12739),
        ("foo", 12182),
        ("{foo}bar", 12182),
        ("a{foo}{b}", 12182),
        ("}{foo}", 12182),
        ("foo{}{bar}", 8363),
        ("foo{{bar}}", 4015),
        ("{foo", 13308),
        ("", 0),
        ("订单", 4529),
        ("é{订单}", 4529),
    ];
    for (key, slot) in slots {
        assert_eq!(key_slot(key), slot, "{key:?}");
    }
}
