const SLOTS = 16_384;

/** The key's slot, as in Redis Cluster. Keys with the same {tag} are always in one partition. */
export function keySlot(key: string): number {
  const open = key.indexOf("{");
  const close = open < 0 ? -1 : key.indexOf("}", open);
  const hashed = close > open + 1 ? key.slice(open + 1, close) : key;
  // CRC16/XMODEM, a byte at a time.
  let crc = 0;
  for (const byte of Buffer.from(hashed)) {
    let mixed = (crc >> 8) ^ byte;
    mixed ^= mixed >> 4;
    crc = ((crc << 8) ^ (mixed << 12) ^ (mixed << 5) ^ mixed) & 0xffff;
  }
  return crc % SLOTS;
}
