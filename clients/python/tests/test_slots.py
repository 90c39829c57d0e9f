import pytest

from fourfold import key_slot

SLOTS = {
    "123456789": 12739,
    "foo": 12182,
    "{foo}bar": 12182,
    "a{foo}{b}": 12182,
    "}{foo}": 12182,
    "foo{}{bar}": 8363,
    "foo{{bar}}": 4015,
    "{foo": 13308,
    "": 0,
    "订单": 4529,
    "é{订单}": 4529,
}


@pytest.mark.parametrize(("key", "slot"), SLOTS.items())
def test_a_key_has_its_slot_in_redis_cluster(key: str, slot: int) -> None:
    assert key_slot(key) == slot
