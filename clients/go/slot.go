package fourfold

import "strings"

const slotCount = 16384

// KeySlot returns the key's slot, as in Redis Cluster. Keys with the same {tag} share one, and so are
// always in the same partition.
func KeySlot(key string) uint32 {
	if _, rest, found := strings.Cut(key, "{"); found {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	// CRC16/XMODEM, a byte at a time.
	var crc uint16
	for i := range len(key) {
		mixed := crc>>8 ^ uint16(key[i])
		mixed ^= mixed >> 4
		crc = crc<<8 ^ mixed<<12 ^ mixed<<5 ^ mixed
	}
	return uint32(crc % slotCount)
}
